/* Reaching a guest that an earlier release saved, without disturbing its processes. */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/*
 * Like sandbox_connect, but today's requests about the branch work on the stream, whatever the age
 * of the guest. An old one is first given a successor (guest-init/successor.h), which it keeps.
 * The sandbox must be running, and locked in either way.
 */
int guest_update_connect(struct sandbox *sandbox, struct error *error);

/* For a guest with a branch that was just restored: an old one flushes it only by a successor. */
void guest_update_catch_up(struct sandbox *sandbox);
