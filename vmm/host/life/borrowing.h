/*
 * Rolling back in place: the replacement takes over the sandbox's monitor, which spares it a
 * process, a jail, a VM and a page fault for every page that the two machines share.
 *
 * A jail is tied to its directory, so the replacement takes that too. The sandbox's files first
 * move to a twin made of hard links, which takes the sandbox's name in one exchange. From then on
 * the old directory is staged, and a kill leaves the sandbox stopped and whole.
 */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/*
 * For a running `sandbox` with SANDBOX_CHANGE, and a `replacement` that has only a record and is to
 * run the machine in `source`. False if the sandbox keeps its directory. Otherwise it is as after
 * saving_put_away, and `replacement` either has an empty directory for LAUNCHING_REFILL, or none.
 */
bool borrowing_take_monitor(struct sandbox *replacement, struct sandbox *sandbox,
                            const struct entry *source);
