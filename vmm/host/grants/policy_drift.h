/* Noticing that the policy files have become tighter than a running sandbox's rules. */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/*
 * Before a command. Says so, and how to apply them, every time until that is done. While the files
 * are as it last found them harmless, it reads none of them. Returns whether they deny more paths.
 */
bool policy_drift_report(const struct sandbox *sandbox);
