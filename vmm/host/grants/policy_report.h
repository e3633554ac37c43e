/*
 * What a sandbox may read, write, reach and use, as docs/policy.md describes it. Nothing here
 * holds the value of a secret or a variable.
 */
#pragma once

#include "vmm/host/policy/rules.h"
#include "vmm/host/sandbox/sandbox.h"

/* For a sandbox that `request` would create. Starts no guest. */
json_t *policy_report_request(struct runtime *runtime, const struct sandbox_request *request,
                              struct error *error);

/* What is in force, and what the next start would change. */
json_t *policy_report_sandbox(const struct sandbox *sandbox, struct error *error);

/* An array. With `sources`, it says where each secret is read from, commands included. */
json_t *policy_report_rules(const struct policy *policy, bool sources);

/* Such as ", only GET HEAD, only /v1/models", for a secret's rule; for any other, empty. */
char *policy_report_narrowing(json_t *rule);

/* The rest is for this folder. */

struct shares;

/* Adds policy.json to the files for the guest. It names no path of the host. */
bool policy_report_to_guest(const struct sandbox *sandbox, struct shares *shares,
                            struct error *error);
