/*
 * What `diff` last showed of a branch: the guest's tree, and which of its changes were in plain
 * view. Those are listed in the sandbox's FILE_REVIEW, which no fork or snapshot carries.
 */
#pragma once

#include "vmm/host/review/visit.h"

/* Keeps the guest's tree, whose comparison this is; of a visit to some paths, only those. */
bool shown_keep(struct visit *visit, const struct comparison *comparison, struct error *error);

/* The tree, or NULL if nothing has been shown. */
const struct item *shown_find(const struct visit *visit);

/*
 * Fills the empty `shown` with the changes as they were shown, and the request's selected. Fails
 * unless the present ones come to the same. Counts those that no `diff` was asked about.
 */
bool shown_select(struct visit *visit, struct comparison *shown, size_t *unshown,
                  struct error *error);

/* Always fails, saying that `what` has changed since. */
bool shown_refuse(const struct visit *visit, const char *what, struct error *error);
