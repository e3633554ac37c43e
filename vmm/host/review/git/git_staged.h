/* What the index of a git directory in a tree stages. One that cannot be read is like no other. */
#pragma once

#include "vmm/host/review/git/git_command.h"

bool git_staged_same(struct packs *packs, const struct item *first, const struct item *second);

/* Whether it stages just what `commit`, in the repository at `place`, holds. */
bool git_staged_is_commit(struct packs *packs, const struct item *directory,
                          const struct git_site *place, const char *commit);
