/*
 * Where this process may have a cgroup. That a cgroup can be written proves nothing: root can write
 * them all, and a user all those of their own systemd. Each has one manager, who alone may add to
 * it, and nothing may leave a service or a cgroup that limits it.
 */
#pragma once

#include "vmm/base/error.h"

/* Owns its strings. Zeroed, it is nowhere. */
struct delegation {
    char *parent;  /* the directory in which the new cgroup will be */
    char *manager; /* the socket of the systemd to ask for it; NULL if the parent is ours */
};

/*
 * An error has the remedy. If systemd can set only some of the limits, this fails and yet fills
 * `delegation`.
 */
bool delegation_find(struct delegation *delegation, struct error *error);
void delegation_clear(struct delegation *delegation);
