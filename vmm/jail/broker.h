/*
 * What the warden does for the jailed process, because no layer could confine it. Each request is
 * one packet, and so is its answer. Requests are hostile.
 */
#pragma once

#include "vmm/jail/plan.h"
#include "vmm/shared/paths/change.h"

/*
 * Until the other end of `channel` is closed. Changes are made only with `changes_files`, and with
 * this process's rights, so it must have no more than the jailed one.
 */
void jail_broker_serve(int channel, const struct jail_plan *plan, bool changes_files);

/* A non-blocking stream to one of the plan's sockets, or -1. */
int jail_broker_connect(int channel, const char *path);

/* As fs_change_make, for a file in a JAIL_WRITE grant or one that has no name. Else -EPERM. */
int jail_broker_change(int channel, int fd, const struct fs_change *change);
