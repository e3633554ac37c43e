/*
 * The interrupt controllers: KVM's local APICs, and the monitor's own IO-APIC and pair of PICs.
 *
 * KVM has those two as well. But since Linux 6.18, adding them starts a slow grace period, and the
 * first vCPU on Intel, or on AMD with AVIC, then waits for it to add a memory slot of its own.
 *
 * Every device's line is edge-triggered. So the IO-APIC only tells KVM which message each line
 * stands for, and takes no part in an interrupt.
 */
#pragma once

#include "vmm/monitor/machine/architecture.h"

/* Before any vCPU. Allocates the machine's `controller`. */
bool interrupts_create(struct machine *machine, struct error *error);

/* While paused. The state has the layout of KVM's own three controllers, and may come from them. */
void interrupts_save(const struct machine *machine, struct wire_writer *state);
bool interrupts_restore(struct machine *machine, struct wire_reader *state, struct error *error);
