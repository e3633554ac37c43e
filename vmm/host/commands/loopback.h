/* TCP connections within this machine. */
#pragma once

#include <sys/types.h>

#include "vmm/base/error.h"

/*
 * Finds the user who made the other end of `connection`, which is over IPv4. The code is ENOENT if
 * no process here holds that end, as when it has been closed.
 */
bool loopback_find_peer(int connection, uid_t *user, struct error *error);
