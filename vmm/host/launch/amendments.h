/* Changing what a sandbox may reach, while it runs. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/host/sandbox/sandbox.h"
#include "vmm/shared/network/access.h"

/*
 * Replaces the sandbox's narrowing. Needs SANDBOX_CHANGE. As with cordon_allow and cordon_revoke, a
 * running sandbox obeys when this returns, and the connections that it may no longer have are cut.
 */
bool amendments_narrow(struct sandbox *sandbox, const struct narrowing *narrowing,
                       struct error *error);
