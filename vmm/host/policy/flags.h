/* Making the rules that no file states: those of a request, and those of a saved machine. */
#pragma once

#include "vmm/host/interface/sandboxes.h"
#include "vmm/host/policy/specification.h"

/* Made if the request has none yet. A mount among them has its host path as it was typed. */
struct policy *flags_of(struct sandbox_request *request);
const struct policy_rule *flags_find(const struct sandbox_request *request, enum policy_key key);

/* Returns the new rule. In the layer POLICY_FLAGS its origin is its flag. */
struct policy_rule *flags_add(struct policy *rules, enum policy_key key, enum policy_layer layer,
                              const char *text);

/* Zero and NULL add no rule. */
void flags_add_amount(struct policy *rules, enum policy_key key, enum policy_layer layer,
                      uint64_t number);
void flags_add_shape(struct policy *rules, enum policy_layer layer, const struct shape *shape);

void flags_add_mode(struct policy *rules, enum policy_layer layer, enum workspace_mode mode);
