/*
 * Whether anything has happened in a project since it was last looked at, without looking again.
 * An inotify descriptor holds the answer, and a small process keeps that open between commands for
 * as long as the sandbox's monitor lives. Private to this folder.
 */
#pragma once

#include "vmm/sandbox/sandbox.h"

struct host_watch {
    int fd;      /* -1: this host cannot watch */
    int lock;    /* one look at a time */
    bool failed; /* some directory is not watched */
    char *marker;
};

#define HOST_WATCH_CLOSED ((struct host_watch){.fd = -1, .lock = -1})

/* True only if a look was finished, and no directory that it watched has changed since it began. */
bool host_watch_is_quiet(const struct sandbox *sandbox);

/*
 * Begins a look, for a running sandbox that need not be published yet. From here until
 * host_watch_finish it is not quiet, even if this process dies. Nothing here fails: where there is
 * no watching, it is never quiet.
 */
void host_watch_begin(struct host_watch *watch, const struct sandbox *sandbox);
/* Before the directory is read. The descriptor may be O_PATH. */
void host_watch_add(struct host_watch *watch, int directory);
void host_watch_finish(struct host_watch *watch);
void host_watch_close(struct host_watch *watch);
#define scoped_host_watch scoped(host_watch_close)
