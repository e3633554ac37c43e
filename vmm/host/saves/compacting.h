/*
 * Compacting chains without holding a lock meanwhile. The layers are merged in a directory of
 * links, and a machine takes the result only if it still has those very layers.
 */
#pragma once

#include "vmm/host/store/store.h"

struct compacting {
    struct entry before, after; /* staged: the chains as they were, and compacted */
};

#define COMPACTING_EMPTY ((struct compacting){ENTRY_EMPTY, ENTRY_EMPTY})
void compacting_clear(struct compacting *compacting);

/* For a locked machine whose layers are all sealed. False if it needs none, or there is no room. */
bool compacting_prepare(struct compacting *compacting, const struct runtime *runtime,
                        const struct entry *machine);

/* For a machine that is ours alone. A monitor lets go of the old layers at its next save. */
void compacting_apply(const struct compacting *compacting, const struct entry *machine);
