/* The jail around monitors: what a host offers, and what a sandbox really has. */
#pragma once

#include "vmm/host/sandbox/sandbox.h"
#include "vmm/shared/control/report.h"

/*
 * What a monitor would get if it were started now. It is found by having cordon-vmm build a jail,
 * so this starts the emulated host if that is the accelerator. It needs no KVM.
 */
bool confinement_survey(struct runtime *runtime, enum accelerator accelerator,
                        struct jail_report *report, struct error *error);

/* What a running sandbox's monitor has, as recorded from outside its jail. */
bool confinement_in_force(const struct sandbox *sandbox, struct jail_report *report,
                          struct error *error);
