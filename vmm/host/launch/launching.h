/* Starting a sandbox's monitor, and giving its guest an identity and mounts. */
#pragma once

#include "vmm/host/grants/shares.h"
#include "vmm/host/guest/guest.h"
#include "vmm/host/sandbox/sandbox.h"
#include "vmm/host/store/runtime.h"
#include "vmm/shared/control/control.h"

enum launching_way {
    LAUNCHING_BOOT,
    LAUNCHING_RESTORE,
    LAUNCHING_REFILL, /* in the vacant monitor at `sandbox->lifeline` */
};

/* Whether the monitor of `running` has the jail and the shares that `replacement` would get. */
bool launching_has_same_reach(const struct sandbox *running, const struct sandbox *replacement);

/* Only boots, for a template. Any monitor lives while `sandbox->lifeline` is open. */
bool launching_boot_bare(struct sandbox *sandbox, const struct shares *shares, struct error *error);

/* Launches, then gives the guest its clock, identity and shares. After a failure it is gone. */
bool launching_start(struct sandbox *sandbox, enum launching_way start, enum init_arrival arrival,
                     struct error *error);

/*
 * After a restore has failed: if the saved machine is to blame, adds that the command which
 * `format` gives boots from its disks instead, and makes the code ENOEXEC.
 */
printf_like(2) void launching_offer_boot(struct error *error, const char *format, ...);

/* Restores and configures a fresh guest that has no record, policy or network.
 */
bool launching_start_rehearsal(struct sandbox *sandbox, const struct shares *shares,
                               enum launch_copies copies, struct error *error);

/* Brings a running guest's mounts into line with the record. */
bool launching_reconfigure(struct sandbox *sandbox, struct error *error);

/* Where a sandbox that is not running would start, if it can. */
bool launching_check(struct sandbox *sandbox, enum accelerator *accelerator, struct error *error);
