/* What a sandbox has written since its line left that of a checkpoint, from their records. */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/*
 * For a running sandbox that is about to go back to the checkpoint `target`, with SANDBOX_CHANGE.
 * `phrase` is as from dropped_describe. The records can miss a write, so `has_work` is true
 * whenever the branch holds any change. False if its history cannot tell.
 */
bool retracing_describe(struct sandbox *sandbox, const char *target, char **phrase, bool *has_work);
