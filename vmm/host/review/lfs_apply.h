/* Git without LFS, or without the object, leaves a pointer where the host has the file itself. */
#pragma once

#include "vmm/host/review/files/comparison.h"

/*
 * Makes each step that would write a pointer write its object, from a repository in `guest`. Fails
 * if a pointer would still replace a real file.
 */
bool lfs_replace_pointers(struct comparison *outcome, const struct destination *destination,
                          struct packs *packs, const struct item *guest, struct error *error);
