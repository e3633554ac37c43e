/* Changing what a sandbox may reach, while it runs. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/host/sandbox/sandbox.h"
#include "vmm/shared/network/access.h"

/*
 * These need SANDBOX_CHANGE, and take a pattern or a preset. When they return, a running sandbox
 * obeys, and the connections that it may no longer have are cut. `milliseconds` of 0: for good.
 */
bool amendments_allow(struct sandbox *sandbox, const char *text, uint64_t milliseconds,
                      struct error *error);
bool amendments_revoke(struct sandbox *sandbox, const char *text, struct error *error);

/* Likewise. Replaces the sandbox's narrowing. */
bool amendments_narrow(struct sandbox *sandbox, const struct narrowing *narrowing,
                       struct error *error);
