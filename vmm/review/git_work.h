/* Whether removing a sandbox would lose commits. */
#pragma once

#include "vmm/pack/packs.h"

/*
 * Whether any repository in `guest` has a HEAD, branch or stash that names a commit which the
 * host's repository at the same place lacks. What cannot be read counts as such. No process is
 * started unless one of them names a commit that none in `base` does.
 */
bool git_work_is_ahead(struct packs *packs, const struct item *base, const struct item *guest,
                       const char *workspace);
