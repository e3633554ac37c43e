/*
 * The threads that act on leases when no client does: they expire them, keep their work, pause
 * idle sandboxes, and notice what the command line did.
 */
#pragma once

#include "vmm/host/owners/service/service.h"

struct keeper;

struct keeper *keeper_start(struct service *service, struct error *error);

/* Waits for what it has begun. With `leaves_none_running`, it then pauses all, as if idle. */
void keeper_destroy(struct keeper *keeper);
