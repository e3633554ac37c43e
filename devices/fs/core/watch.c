#include "devices/fs/core/watch.h"

enum {
    WATCH_LIMIT = 16384, /* the user's editors and other sandboxes draw on the same quota */
    EVENTS = FS_WATCH_DISPLACING | IN_MODIFY | IN_ATTRIB,
};

static void report_exhaustion(const struct fs_server *server)
{
    server->listener.note(server->listener.context,
                          "out of inotify watches, so some host edits will raise no event here; "
                          "share less, or raise the host's fs.inotify limits");
}

bool fs_watch_start(struct fs_server *server)
{
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (fd < 0) {
        report_exhaustion(server);
        return false;
    }
    server->watcher = allocate(1, sizeof *server->watcher);
    server->watcher->fd = fd;
    return true;
}

void fs_watch_add(struct fs_node *node, int parent_fd, const char *name)
{
    struct fs_watcher *watcher = node->tree->server->watcher;
    if (!watcher || node->watch || node->type != S_IFDIR || fs_is_branch(node->tree))
        return;
    scoped_free char *path = text_format("/proc/self/fd/%d/%s", parent_fd, name);
    errno = ENOSPC;
    int watch = watcher->watch_count < WATCH_LIMIT
                    ? inotify_add_watch(watcher->fd, path,
                                        EVENTS | IN_ONLYDIR | IN_DONT_FOLLOW | IN_EXCL_UNLINK)
                    : -1;
    if (watch < 0 && errno == ENOSPC && !watcher->exhaustion_reported) {
        watcher->exhaustion_reported = true;
        report_exhaustion(node->tree->server);
    }
    if (watch < 0)
        return;
    node->watch = watch;
    node->next_by_watch = watcher->watched[watch % FS_WATCH_BUCKETS];
    watcher->watched[watch % FS_WATCH_BUCKETS] = node;
    watcher->watch_count++;
}

struct fs_node *fs_watch_first(struct fs_node *chain, int watch)
{
    while (chain && chain->watch != watch)
        chain = chain->next_by_watch;
    return chain;
}

void fs_watch_remove(struct fs_node *node)
{
    if (!node->watch)
        return;
    struct fs_watcher *watcher = node->tree->server->watcher;
    struct fs_node **chain = &watcher->watched[node->watch % FS_WATCH_BUCKETS];
    struct fs_node **link = chain;
    while (*link != node)
        link = &(*link)->next_by_watch;
    *link = node->next_by_watch;
    watcher->watch_count--;
    if (!fs_watch_first(*chain, node->watch))
        inotify_rm_watch(watcher->fd, node->watch);
    node->watch = 0;
}
