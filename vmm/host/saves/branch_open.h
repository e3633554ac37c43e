/* Opening a branch, whichever release made it. Needs SANDBOX_CHANGE. */
#pragma once

#include "vmm/host/sandbox/base.h"

/* Opens the base, after giving one to a sandbox that release 0.1.0 made. */
bool branch_open(struct sandbox *sandbox, struct base *base, struct error *error);
