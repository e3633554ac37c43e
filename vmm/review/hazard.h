/* Changes that would run on the host later, without anyone choosing to run them. */
#pragma once

#include "vmm/review/version.h"

/* A constant phrase that says what the guest's version is, or NULL. `root` is the workspace. */
const char *hazard_find(int root, const struct version *host, const struct version *guest);
