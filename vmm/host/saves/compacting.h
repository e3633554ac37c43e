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

/*
 * By the `names` of a machine's files. It is overdue when, for instance, every checkpoint is rolled
 * back to before its compaction has ended.
 */
bool compacting_is_due(const struct text_list *names);
bool compacting_is_overdue(const struct text_list *names);

/* For a locked machine whose layers are all sealed. False if it needs none, or there is no room. */
bool compacting_prepare(struct compacting *compacting, const struct runtime *runtime,
                        const struct entry *machine);

/*
 * For a machine that is ours alone. False if it keeps any of the old layers. A monitor lets go of
 * them at its next save.
 */
bool compacting_apply(const struct compacting *compacting, const struct entry *machine);

/*
 * A checkpoint's layers keep what the guest has since overwritten, which must not leave in a
 * snapshot. So before each checkpoint, the first notes that a passing state is about to be saved.
 * The second merges all layers from the first such state on. `sandbox` is the machine that
 * `snapshot` was just captured from, or NULL; it takes the same layers, for later ones to share.
 */
bool compacting_note_passing(const struct entry *machine, const struct text_list *names,
                             struct error *error);
bool compacting_drop_passing(const struct runtime *runtime, const struct entry *snapshot,
                             const struct entry *sandbox, struct error *error);
