/* The machine's accounts, for a static program, which cannot load the modules of NSS. */
#pragma once

#include <sys/types.h>

/* Its home directory, whatever the environment says, or NULL. Allocated. */
char *account_find_home(uid_t user);
