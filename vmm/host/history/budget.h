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

/*
 * Measures and thins now, and deletes the histories of sandboxes that cannot come back. With `all`,
 * it deletes every checkpoint. Returns how many went.
 */
size_t budget_collect(struct runtime *runtime, bool all);
