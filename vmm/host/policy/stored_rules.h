/* Rules as they are kept in a record. They hold variables' values. */
#pragma once

#include "vmm/host/policy/rules.h"

json_t *policy_record_encode(const struct policy *policy);

/* Adds to `policy`. `array` is untrusted, and may be NULL. */
bool policy_record_decode(json_t *array, struct policy *policy, struct error *error);
