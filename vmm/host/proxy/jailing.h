/* Starts the proxy's jailed process, the carrier. */
#pragma once

#include "vmm/host/sandbox/sandbox.h"
#include "vmm/jail/jail.h"

/*
 * Returns only in the warden, which must still have one thread and must have read no secret and no
 * key. jail_await_limits is left to the caller. An emulated sandbox's carrier gets no cgroup.
 */
bool jailing_start(struct jail *jail, const struct sandbox *sandbox, struct error *error);
