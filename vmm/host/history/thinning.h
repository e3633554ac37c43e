/*
 * Which checkpoints go first. Those that stay lie further apart the older they are. A sandbox keeps
 * the one that it stands on, and the last of a line that was rolled back keeps its edits.
 */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/* Start with only the first two. One process at a time may thin. */
struct thinning {
    struct runtime *runtime;
    bool asks_guests; /* for their edits, without which the last of a line stays whole */
    uint64_t bytes;   /* that no sandbox, snapshot or template shares */
    size_t erased;

    struct sandbox *sandboxes; /* not locked */
    size_t sandbox_count;
    struct thinning_candidate *candidates; /* in the order in which they go */
    size_t count;
};

void thinning_clear(struct thinning *thinning);

/* Measures. On the way it deletes what is torn or of no more use, or with `all`, everything. */
void thinning_survey(struct thinning *thinning, bool all);

/* Goes on until both limits are met, or nothing more may go. */
void thinning_run(struct thinning *thinning, uint64_t most_bytes, size_t most_checkpoints);
