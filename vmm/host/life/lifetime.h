/* Needs SANDBOX_CHANGE. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/host/sandbox/sandbox.h"

/* Gives it a new time to live, from now and within the ceiling. One that has expired stays paused.
 */
bool sandbox_set_lifetime(struct sandbox *sandbox, uint64_t milliseconds, struct error *error);
