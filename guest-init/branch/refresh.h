/* Forgetting what was cached of files that are read through from the host, once they change. */
#pragma once

#include "guest-init/branch/branch.h"

/* Does what INIT_BRANCH_REFRESH asks, in a worker whose current directory is the hidden one. */
bool refresh_base(const struct branch_request *request, struct error *error);
