/*
 * Where the rule behind a denial was written. The monitor and the proxy's gate know only patterns,
 * and what they say of a denial may be shown to the guest, which is not to learn the host's paths.
 */
#pragma once

#include "vmm/host/policy/specification.h"
#include "vmm/shared/control/denials.h"

/* If the rule is from a file, sets the origin. Fits the remedy to where the rule came from. */
void origins_explain(const struct specification *specification, struct denial *denial);

/* An object with kind, subject, rule, origin and remedy. */
json_t *origins_describe(const struct denial *denial);

/* What origins_explain needs, for a process that does not read the record. */
json_t *origins_encode(const struct specification *specification);
bool origins_decode(json_t *object, struct specification *specification, struct error *error);

/* The path rule of `policy` that a symbolic link in `directory` extends to `pattern`, or NULL. */
const struct policy_rule *origins_find_link_rule(const struct policy *policy, const char *directory,
                                                 enum policy_key key, const char *pattern);
