/* The inotify watches on those directories of live shares that the guest knows. */
#pragma once

#include <sys/inotify.h>

#include "devices/fs/core/session.h"

enum {
    FS_WATCH_BUCKETS = 1024,
    FS_WATCH_DISPLACING = IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO,
};

struct fs_watcher {
    int fd;
    size_t watch_count;
    bool exhaustion_reported;
    struct fs_node *watched[FS_WATCH_BUCKETS]; /* chains, by watch descriptor */
};

/* Sets `server->watcher`, or tells the listener why not. */
bool fs_watch_start(struct fs_server *server);

/* Watches the node, which is `name` in the host's directory `parent_fd`, if it is a directory. */
void fs_watch_add(struct fs_node *node, int parent_fd, const char *name);
void fs_watch_remove(struct fs_node *node);

/* The first in a chain with this watch. Shares may overlap, and then two nodes have one watch. */
struct fs_node *fs_watch_first(struct fs_node *chain, int watch);
