/* Files that were meant to be a policy, and that nothing would read under the name they have. */
#pragma once

#include "vmm/host/policy/rules.h"

/*
 * Fails if there is one beside `path`, which is where a policy is looked for, or NULL. A file from
 * which any of `asked` came has been read, whatever its name.
 */
bool misnamed_check(const char *path, const struct policy *asked, struct error *error);
