/* Tells ordinary changes from git-ignored ones, and from those inside a .git directory. */
#pragma once

#include "vmm/host/review/files/comparison.h"

/*
 * Goes by the host's present ignore rules and index, never the guest's. Where those cannot be read
 * nothing counts as ignored, so that no change is hidden by mistake.
 */
void classes_assign(struct comparison *comparison, const struct destination *destination);
