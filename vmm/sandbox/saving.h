/* Bringing a sandbox's directory up to date with its machine. Private to this folder. */
#pragma once

#include "vmm/sandbox/sandbox.h"

/*
 * Gives the staged `target` the sandbox's state as of this instant. A running guest is stopped
 * only while its changes are written; a paused one already has them saved.
 */
bool saving_capture(struct sandbox *sandbox, const struct entry *target,
                    uint64_t *pause_nanoseconds, struct error *error);

/* Refuses to copy or turn back a machine whose writes go straight to the host. */
bool saving_check_shareable(const struct specification *specification, bool share_workspace,
                            const char *action, struct error *error);
