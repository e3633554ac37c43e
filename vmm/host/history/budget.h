/* Keeping the checkpoints of the whole state directory within one budget. */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/* False if CORDON_HISTORY_LIMIT is 0. */
bool budget_exists(const struct runtime *runtime);

/* Whether the disk would still have room for the sandbox after the largest possible checkpoint. */
bool budget_has_room(const struct sandbox *sandbox);

/*
 * Counts new checkpoints and their bytes, of which there may be none, and thins if that or a disk
 * that has filled up calls for it. Nearly always it only looks at one small file. Hold no lock.
 */
void budget_charge(struct runtime *runtime, uint32_t count, uint64_t bytes);

/* The same for nothing new, with BUDGET_QUICK. */
void budget_check_quickly(struct runtime *runtime);

enum budget_effort {
    BUDGET_QUICK,       /* like the next, but restores no guest, since one could take minutes */
    BUDGET_UNLESS_BUSY, /* does nothing if another process is thinning */
    BUDGET_WAITING,
    BUDGET_PURGING, /* deletes every checkpoint */
};

/*
 * Measures and thins now, and deletes the histories of sandboxes that cannot come back. Returns how
 * many checkpoints went.
 */
size_t budget_collect(struct runtime *runtime, enum budget_effort effort);

/* The edits that rollbacks leave are never thinned, so an agent's loop could fill the disk. */
bool budget_allows_rollback(const struct sandbox *sandbox, struct error *error);
