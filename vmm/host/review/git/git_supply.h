/* Finding the objects that the host's repository has and the guest's lacks. */
#pragma once

#include "vmm/host/review/git/git_work.h"
#include "vmm/shared/packs/edits.h"

/*
 * Adds files that hold them all to `files`, by their paths in the git directory. `scratch` is as in
 * struct git_sync.
 */
bool git_supply_objects(const struct git_sides *sides, struct packer *packer, const char *scratch,
                        struct edits *files, struct error *error);
