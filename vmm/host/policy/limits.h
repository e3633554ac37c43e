/* Comparing rules: what loosens, what a fork keeps, and what a ceiling permits. */
#pragma once

#include "vmm/host/policy/rules.h"

/* Whether `policy` would permit more with `rule` than it does now. */
bool limits_would_loosen(const struct policy *policy, const struct policy_rule *rule);

/*
 * Applies those of `rules` that limit. Where they state a list of grants, only what both lists
 * grant is left.
 */
void limits_narrow(struct policy *policy, const struct policy *rules);

/* Refuses any of a fork's `rules` that would loosen `policy`, or change its machine. */
bool limits_check_fork(const struct policy *policy, const struct policy *rules,
                       struct error *error);

/*
 * Adds the ceiling's restrictions, lowers defaults to it, and refuses whatever else exceeds it.
 * A remembered grant goes to `dropped` instead, so that its sandbox can still be resumed.
 */
bool limits_impose_ceiling(struct policy *policy, const struct policy *ceiling,
                           struct policy *dropped, struct error *error);
