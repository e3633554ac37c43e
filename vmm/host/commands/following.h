/* Keeping a sandbox up with the host between its commands.  */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/*
 * Before a command, with SANDBOX_USE, which it may give up for a while. Shows the guest what has
 * changed in the files that it reads through and, if the sandbox follows the host, syncs it or
 * says why not. Where the host can watch for changes, finding none takes no walk.
 */
bool following_catch_up(struct sandbox *sandbox, struct error *error);

/* No sync is automatic while the result is open. Take it before unlocking the sandbox. */
int following_hold_still(const struct sandbox *sandbox);
/* The other side of that: -1 if somebody holds it still, and otherwise a lock that keeps them out.
 */
int following_claim_idle(const struct sandbox *sandbox);
