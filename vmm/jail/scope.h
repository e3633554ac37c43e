/*
 * Asks systemd for a scope: a cgroup that it makes around a running process, and removes when that
 * ends. This is one D-Bus call, made straight to systemd's own socket, which needs no bus daemon.
 * The monitor is a static program, so it cannot use libsystemd.
 */
#pragma once

#include "vmm/jail/plan.h"

/* Never waits. An error has the remedy. */
int scope_connect(const char *socket_path, struct error *error);

struct scope {
    const char *name, *slice; /* both with their suffixes */
    pid_t process;
    struct jail_limits limits;
};

/* Waits until systemd has tried, or until the other end of `lifeline` is closed. */
bool scope_start(int manager, const struct scope *scope, int lifeline, struct error *error);
