/* Removing what crashes and expiry leave in the state directory. */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/* Retires the sandbox of that name if it is a `run`'s whose process has gone (kept.h). */
void collection_retire_orphan(struct runtime *runtime, const char *name);

/* Deletes what was left unfinished or withdrawn, and once an hour all that a routine run would. */
void collection_tidy(struct runtime *runtime);
