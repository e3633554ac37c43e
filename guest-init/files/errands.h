/* What the file server cannot do to the guest's caches by itself (devices/fs/core/errands.h). */
#pragma once

#include "vmm/base/error.h"
#include "vmm/base/wire.h"

/* Serves INIT_RUN_ERRAND, in a worker whose current directory is the hidden one. */
bool errands_run(struct wire_reader request, struct error *error);
