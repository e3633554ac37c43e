/*
 * The rules as the confined party may hear them: the rows of /run/cordon/policy.json, which name
 * no path or proxy of the host. Nothing here starts a process.
 */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/* For a sandbox that `request` would create. */
json_t *policy_briefing_for_request(struct runtime *runtime, const struct sandbox_request *request,
                                    struct error *error);

json_t *policy_briefing_for_sandbox(const struct sandbox *sandbox, struct error *error);
