/* Guest memory as KVM sees it: its slots, and the log of the pages that the guest writes. */
#pragma once

#include "vmm/machine/machine.h"

bool dirty_log_attach_memory(struct machine *machine, struct error *error);

/* Moves KVM's log into the marks of guest memory. The vCPUs must be paused. */
bool dirty_log_collect(struct machine *machine, struct error *error);
