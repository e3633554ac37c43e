/* Dropping a branch's changes. Needs SANDBOX_CHANGE. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/host/sandbox/sandbox.h"

/*
 * Says what it dropped, and can be undone unless it is to `purge`. What a `run` left, and kept
 * work, is removed altogether.
 */
bool branch_discard(struct sandbox *sandbox, bool purge, struct error *error);
