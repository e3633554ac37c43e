/* Giving a pinned base to a branch that release 0.1.0 stored. */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/*
 * For a sandbox that is not running, and is ours alone; does nothing unless it needs it. The old
 * files stay as they are until the new record is written, so it can be repeated after a kill.
 */
bool migration_run(struct sandbox *sandbox, struct error *error);
