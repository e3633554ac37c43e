/* The repository that a guest gets: an ordinary one of its own, whatever the host's is like. */
#pragma once

#include "vmm/host/project/pinner.h"

/*
 * Pins the `.git` in the directory `path` as a directory that needs nothing outside itself: it has
 * no linked worktrees, submodules' repositories, alternates, reftables or split index. What we may
 * not read is left out. `previous` may be NULL. Sets `*taken` to false if that `.git` is to be
 * pinned as any other file would be: it is no repository, or a guest may have chosen where it
 * leads.
 */
bool git_pin(struct pinner *pinner, const char *path, const struct item *previous,
             struct item *item, bool *taken, struct error *error);
