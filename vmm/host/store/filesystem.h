/* What the state directory needs of its filesystem. */
#pragma once

#include "vmm/host/store/runtime.h"

/*
 * Tries out locks, hard links, sparse files, exchanges, sockets and mappings, and fails with the
 * first that is lacking. A success is remembered until the directory is moved or copied elsewhere.
 */
bool filesystem_check(const struct runtime *runtime, struct error *error);
