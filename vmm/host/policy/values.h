/* The values of rules: checked, and brought to one spelling. */
#pragma once

#include "vmm/host/policy/rules.h"

/*
 * Fills in `text` and `number` of a rule that has only its key and origin. Not for mounts, secrets
 * and hosts, which have parts or presets.
 */
bool policy_value_parse(struct policy_rule *rule, const char *text, struct error *error);

/* The same, from a count, bytes or milliseconds. It checks no range. */
void policy_value_set_number(struct policy_rule *rule, uint64_t number);
