/* Between the rules of a policy and requests, specifications and records.
 */
#pragma once

#include "vmm/host/policy/resolve.h"
#include "vmm/host/sandbox/sandbox.h"

/* These four add to `rules`. */

/* The request's policy file, and then its flags. */
bool translation_from_request(const struct sandbox_request *request, struct policy *rules,
                              struct error *error);

/* The same, as limits on what the parent has. */
bool translation_from_fork(const struct sandbox_request *request, struct policy *rules,
                           struct error *error);

/* What a snapshot passes on: restrictions, and the variables that its caller set. */
void translation_from_snapshot(const struct specification *saved, struct policy *rules);

/* The shape and the mode. Each is credited to the rule in `origins` that gave it, if one did. */
void translation_from_machine(const struct specification *saved, const struct policy *origins,
                              struct policy *rules);

/* Replaces all in `specification` that a policy decides. */
bool translation_apply(const struct policy_resolution *resolution,
                       struct specification *specification, struct error *error);
