/*
 * What a sandbox may read, write, reach and use, as docs/policy.md describes it. Nothing here
 * holds the value of a secret or a variable.
 */
#pragma once

#include "vmm/host/interface/rules.h"
#include "vmm/host/policy/rules.h"
#include "vmm/host/sandbox/sandbox.h"

/* What is in force, and what the next start would change. */
json_t *policy_report_sandbox(const struct sandbox *sandbox, struct error *error);

/*
 * A briefing has the rules as the confined party may hear them: the rows of
 * /run/cordon/policy.json, which name no path or proxy of the host. Neither starts a process.
 */
json_t *policy_briefing_for_sandbox(const struct sandbox *sandbox, struct error *error);
/* For a sandbox that `request` would create. */
json_t *policy_briefing_for_request(struct runtime *runtime, const struct sandbox_request *request,
                                    struct error *error);

/* The rest is for this folder. */

struct shares;

/* Adds policy.json to the files for the guest. It names no path of the host. */
bool policy_report_to_guest(const struct sandbox *sandbox, struct shares *shares,
                            struct error *error);
