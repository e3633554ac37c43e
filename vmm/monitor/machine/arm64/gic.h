/* The interrupt controller: KVM's GICv3, without an ITS and so with no state in guest memory. */
#pragma once

#include "vmm/monitor/machine/architecture.h"

/* Whether a machine could have one. */
bool gic_check(int vm_fd, struct error *error);

/* After the last vCPU is created. Sets `controller_fd`. */
bool gic_create(struct machine *machine, struct error *error);

bool gic_save(struct machine *machine, struct wire_writer *state, struct error *error);

/* Into a controller that has never run, after the vCPUs' registers. */
bool gic_restore(struct machine *machine, struct wire_reader *state, struct error *error);
