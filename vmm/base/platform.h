/* The architecture that this Cordon was built for, which is also that of all its guests. */
#pragma once

/* "amd64" or "arm64", as image registries and Debian name them. */
const char *platform_architecture(void);
