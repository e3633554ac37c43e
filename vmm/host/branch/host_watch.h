/*
 * Whether anything has happened in a project since it was last looked at, without looking again.
 * An inotify descriptor holds the answer, and a small process keeps that open between commands,
 * until the first change or the end of the sandbox's monitor.
 *
 * inotify does not report a write through a hard link that was made since the look, in no watched
 * directory, to a file that had one name. Nor one through a mapping, until that is closed.
 */
#pragma once

#include "vmm/host/sandbox/sandbox.h"
#include "vmm/host/watch/keeper.h"

struct host_watch {
    int fd;   /* -1: some directory is not watched, or this host cannot watch */
    int lock; /* one look at a time */
    int directory, mounts;
    const struct runtime *runtime;
    char *name;
    struct keeper_project project;
    dev_t approved; /* the last device whose filesystem was found fit, or 0 */

    /* Its share of the watches that all sandboxes together may have. */
    int allowance;
    long allowed, next_slot, slot_count;
};

#define HOST_WATCH_CLOSED                                                                          \
    ((struct host_watch){.fd = -1, .lock = -1, .directory = -1, .mounts = -1, .allowance = -1})

/* True only if a look was finished, and no directory that it watched has changed since it began. */
bool host_watch_is_quiet(const struct sandbox *sandbox);

/* It is not quiet from here until the next look is finished. */
void host_watch_end(const struct sandbox *sandbox);

/*
 * Begins a look, for a sandbox that need not be published yet, and must be running by the time the
 * look is finished. From here until host_watch_finish it is not quiet, even if this process dies.
 * Nothing here fails: where there is no watching, it is never quiet.
 */
void host_watch_begin(struct host_watch *watch, const struct sandbox *sandbox);
/*
 * Before a directory or a file is read; only a file with several names needs it. The descriptor may
 * be O_PATH. Earlier looks count for nothing.
 */
void host_watch_add(struct host_watch *watch, int fd);
/* Leaves it closed. */
void host_watch_finish(struct host_watch *watch);
void host_watch_close(struct host_watch *watch);
#define scoped_host_watch scoped(host_watch_close)
