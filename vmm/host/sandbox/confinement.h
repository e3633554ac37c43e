/* The jails around monitors and the other confined programs: what a host offers, and what a sandbox
 * really has. */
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

/* If a running sandbox has no limits, tells the user why: once for each state directory and cause.
 */
void confinement_mention_limits(const struct sandbox *sandbox);

/* Another program that parses hostile bytes in a jail. It runs here, whatever the accelerator. */
struct confined_program {
    const char *name; /* for a person */
    const char *file;
    const char *purpose; /* of its jail */
};

/* It ends with one that has no name. */
extern const struct confined_program confined_programs[];

enum confinement_state {
    CONFINEMENT_UNKNOWN,
    CONFINEMENT_MISSING,   /* a layer other than the cgroup */
    CONFINEMENT_AVAILABLE, /* it would have those if it were started now */
    CONFINEMENT_IN_FORCE,
};

struct confinement {
    enum confinement_state state;
    uint32_t layers;
    struct jail_gap gap; /* why it is unknown, or the first layer that is missing */
    bool is_weak;
};

/* Of the running proxy of `sandbox`, if that is the program and there is one. It may be NULL. */
struct confinement confinement_of(const struct confined_program *program,
                                  const struct runtime *runtime, const struct sandbox *sandbox);
