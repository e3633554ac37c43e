/* What `cordon history` shows. */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/* As cordon_history, for a sandbox that is locked, so that no checkpoint is on its way. */
json_t *listing_describe_history(const struct sandbox *sandbox);
