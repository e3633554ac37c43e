/* The repository that a guest gets: an ordinary one of its own, whatever the host's is like. */
#pragma once

#include "vmm/workspace/pinner.h"

/*
 * Pins the `.git` in the directory `work_tree`, whose path is `path`. `previous` may be NULL. Sets
 * `*taken` to false, and does nothing, if that `.git` is to be pinned as any other file would be.
 */
bool git_pin(struct pinner *pinner, int work_tree, const char *path, const struct item *previous,
             struct item *item, bool *taken, struct error *error);
