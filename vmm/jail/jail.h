/*
 * Splits a process in two. The one that was started stays outside as the warden, and does nothing
 * but watch the other, which is confined by every layer that the host offers. The jailed process
 * dies with its warden.
 */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "vmm/jail/cgroup.h"
#include "vmm/jail/plan.h"
#include "vmm/shared/control/report.h"
#include "vmm/shared/paths/change.h"

struct jail {
    struct jail_report report;
    pid_t prisoner; /* 0 in the jailed process itself */
    int channel;
    pthread_mutex_t channel_lock;
    struct jail_cgroup cgroup;
};

/*
 * Returns twice, like fork, unless it fails. The caller must have one thread. No descriptor that
 * the jailed process keeps may be of a directory. It returns only once the warden has called
 * jail_release. With namespaces, its current directory is the root of the places.
 */
bool jail_start(struct jail *jail, const struct jail_plan *plan, struct error *error);

/* For the warden: lets the jailed process run. */
void jail_release(const struct jail *jail);

/*
 * For the warden, next. Moving a process into its cgroup takes longer than a restore, so unless the
 * plan requires that layer, jail_start reports it in advance and leaves the move to this. Returns
 * false if the report has now lost the layer.
 */
bool jail_await_limits(struct jail *jail);

/*
 * For the warden, last: serves the jailed process until it is gone. Returns NULL if it exited, and
 * otherwise what killed it, as an allocated phrase such as "was killed".
 */
char *jail_watch(struct jail *jail, const struct jail_plan *plan);

/* The end of that, for a warden that does its own waiting. */
char *jail_reap(struct jail *jail);
char *jail_describe_death(const struct jail *jail, int status);

/* For the warden, instead of jail_release: the jailed process never runs. */
void jail_cancel(struct jail *jail);

/*
 * For any jailed thread: a non-blocking stream to one of the plan's sockets, or -1. The warden
 * makes the connection, because no layer can limit connect() to some Unix sockets.
 */
int jail_connect(struct jail *jail, const char *path);

/*
 * For any thread of a monitor that has no namespaces: as fs_change_make, but only within a
 * JAIL_WRITE grant. The warden makes the change, because Landlock would allow it for any file.
 */
int jail_change_file(struct jail *jail, int fd, const struct fs_change *change);
