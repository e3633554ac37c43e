/* Needs SANDBOX_CHANGE. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/host/sandbox/sandbox.h"

/* To a snapshot, or a checkpoint such as @3. Says what it dropped, and can be undone. */
bool sandbox_rollback(struct sandbox *sandbox, const char *snapshot, bool share_workspace,
                      bool cold, struct error *error);
