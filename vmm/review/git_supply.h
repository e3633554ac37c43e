/* Finding the objects that the host's repository has and the guest's lacks. */
#pragma once

#include "vmm/pack/edits.h"
#include "vmm/review/git_work.h"

/*
 * Adds files that hold them all to `files`, by their paths in the git directory. `scratch` is as in
 * struct git_sync.
 */
bool git_supply_objects(const struct git_sides *sides, struct packer *packer, const char *scratch,
                        struct edits *files, struct error *error);
