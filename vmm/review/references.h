/*
 * Where the guest's repository points. Only HEAD, the branches and the stash are read, as plain
 * text; git itself is never shown that repository.
 */
#pragma once

#include <git2.h>

#include "vmm/review/changeset.h"
#include "vmm/review/destination.h"

/* False if the guest has no .git directory, or its HEAD names no commit. */
bool references_find_head(const struct destination *destination, const struct changeset *changeset,
                          git_oid *head);

/* Whether any of them names a commit that the host's repository lacks. */
bool references_are_ahead(const struct destination *destination, const struct changeset *changeset);
