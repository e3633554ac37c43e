/*
 * The part of cordon-vmm that stays outside the jail. It holds the sandbox's locks, makes its
 * sockets, decides what the jail holds, passes signals on, and records what killed the monitor. It
 * reads nothing that a guest or a snapshot wrote.
 */
#pragma once

#include "vmm/monitor/monitor.h"

/*
 * Returns only in the jailed process, or if there could be none. Fills in the monitor's jail,
 * listeners and signals, and changes the paths in `launch` to those that hold in the jail.
 */
bool warden_imprison(struct monitor *monitor, struct launch *launch, struct error *error);

/* Builds a jail around nothing, and takes it down again. */
bool warden_survey(struct jail_report *report, struct error *error);
