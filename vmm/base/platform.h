/* The architecture that this Cordon was built for, which is also that of all its guests. */
#pragma once

#include "vmm/base/error.h"

/* "amd64" or "arm64", as image registries and Debian name them. */
const char *platform_architecture(void);

/* Fails, with the remedy, if a machine saved on `architecture` (untrusted, or NULL) is foreign. */
bool platform_check_saved(const char *architecture, struct error *error);
