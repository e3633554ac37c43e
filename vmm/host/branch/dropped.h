/* Saying in one line what an operation drops. */
#pragma once

#include "vmm/host/sandbox/base.h"

/*
 * The paths, given in a tree's order, as in "a, lib/b and node_modules/ (3,000 files)". NULL if
 * there are none. Allocated and printable.
 */
char *dropped_name_paths(const struct text_list *paths);

/*
 * What the guest's tree has that `other` does not, as in "its changes to a and b, and its commits",
 * whether git ignores the files or not. NULL for nothing. Allocated and printable.
 */
char *dropped_describe(struct packs *packs, const struct item *guest, const struct item *other);

/* In place of that, if the guest cannot be asked. */
#define DROPPED_UNKNOWN "whatever it had changed"

/*
 * Opens the base, and brings the names and stamps in `roots.guest` up to date without waiting long
 * for the guest. Needs SANDBOX_CHANGE.
 */
bool dropped_glance(struct sandbox *sandbox, struct base *base);
