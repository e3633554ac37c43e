/* The allowlists of system calls. filter/ holds them, and compiles them when Cordon is built. */
#pragma once

#include "vmm/jail/plan.h"

/* Stands in the compiled filter for the identifier of the process that loads it. */
#define JAIL_SECCOMP_OWN_PROCESS 0x7e1f7e1f

/* Whether the host has seccomp filters. If not, the error has the remedy. */
bool jail_seccomp_check(struct error *error);

/* From now on a call that is not listed kills the process with SIGSYS. */
bool jail_seccomp_apply(enum jail_profile profile, struct error *error);
