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

/* An array. With `sources`, it says where each secret is read from, commands included. */
json_t *policy_report_rules(const struct policy *policy, bool sources);

/* The rest is for this folder. */

struct shares;

/* Adds policy.json to the files for the guest. It names no path of the host. */
bool policy_report_to_guest(const struct sandbox *sandbox, struct shares *shares,
                            struct error *error);
