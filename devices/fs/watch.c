/*
 * inotify does not say who made a change. But it queues an event before the system call returns,
 * and this thread both serves requests and reads events. So the queue is read at the end of each
 * request that changes something, and what it holds about that request's names is left out.
 */
#include "devices/fs/watch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "devices/fs/entry.h"
#include "devices/fs/node.h"
#include "devices/fs/tree.h"
#include "vmm/shared/paths/hash.h"

enum {
    WATCH_LIMIT = 16384, /* the user's editors and other sandboxes draw on the same quota */
    BUCKET_COUNT = 1024,
    EDIT_LIMIT = 8192,
    READS_PER_PASS = 16,
    DISPLACING = IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO,
    EVENTS = DISPLACING | IN_MODIFY | IN_ATTRIB,
};

struct edit {
    struct edit *next_in_bucket;
    STAILQ_ENTRY(edit) link;
    uint64_t directory_id;
    bool displacing; /* the name may have led to another file before */
    char *name;
};

struct fs_watcher {
    int fd;
    size_t watch_count;
    bool exhaustion_reported;
    struct fs_node *watched[BUCKET_COUNT]; /* chains, by watch descriptor */
    uint64_t expected[2];                  /* by name_key; a rename has two names */
    size_t expected_count;
    struct edit *edits[BUCKET_COUNT]; /* chains, by name_key */
    STAILQ_HEAD(, edit) queue;        /* the same, oldest first */
    size_t edit_count;
};

static uint64_t name_key(uint64_t directory, const char *name)
{
    return fs_hash_words(directory, fs_hash_path(name));
}

static void report_exhaustion(const struct fs_server *server)
{
    server->listener.note(server->listener.context,
                          "out of inotify watches, so some host edits will raise no event here; "
                          "share less, or raise the host's fs.inotify limits");
}

void fs_watch_start(struct fs_server *server)
{
    if (!server->listener.edited || !fs_trees_include_live(server))
        return;
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (fd < 0) {
        report_exhaustion(server);
        return;
    }
    server->watcher = allocate(1, sizeof *server->watcher);
    server->watcher->fd = fd;
    STAILQ_INIT(&server->watcher->queue);
}

static struct edit **find_edit(struct fs_watcher *watcher, uint64_t directory_id, const char *name)
{
    struct edit **link = &watcher->edits[name_key(directory_id, name) % BUCKET_COUNT];
    while (*link && ((*link)->directory_id != directory_id || !text_equal((*link)->name, name)))
        link = &(*link)->next_in_bucket;
    return link;
}

static void drop_oldest_edit(struct fs_watcher *watcher)
{
    struct edit *edit = STAILQ_FIRST(&watcher->queue);
    STAILQ_REMOVE_HEAD(&watcher->queue, link);
    *find_edit(watcher, edit->directory_id, edit->name) = edit->next_in_bucket;
    watcher->edit_count--;
    free(edit->name);
    free(edit);
}

void fs_watch_stop(struct fs_server *server)
{
    if (!server->watcher)
        return;
    while (server->watcher->edit_count > 0)
        drop_oldest_edit(server->watcher);
    close_fd(&server->watcher->fd);
    free_pointer(&server->watcher);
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
    node->next_by_watch = watcher->watched[watch % BUCKET_COUNT];
    watcher->watched[watch % BUCKET_COUNT] = node;
    watcher->watch_count++;
}

/* Shares may overlap, and then two nodes have one watch. */
static struct fs_node *first_with_watch(struct fs_node *chain, int watch)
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
    struct fs_node **chain = &watcher->watched[node->watch % BUCKET_COUNT];
    struct fs_node **link = chain;
    while (*link != node)
        link = &(*link)->next_by_watch;
    *link = node->next_by_watch;
    watcher->watch_count--;
    if (!first_with_watch(*chain, node->watch))
        inotify_rm_watch(watcher->fd, node->watch);
    node->watch = 0;
}

void fs_watch_add_all(struct fs_server *server)
{
    struct fs_node *node = server->watcher ? fs_nodes_next(server, NULL) : NULL;
    for (; node && !server->watcher->exhaustion_reported; node = fs_nodes_next(server, node)) {
        scoped_object struct fs_object object = {0};
        if (node->type == S_IFDIR && fs_resolve(node, &object) == 0)
            fs_watch_add(node, object.fd, ".");
    }
}

void fs_watch_expect(const struct fs_node *parent, const char *name)
{
    if (!parent || !parent->watch)
        return;
    struct fs_watcher *watcher = parent->tree->server->watcher;
    if (watcher->expected_count < ARRAY_LENGTH(watcher->expected))
        watcher->expected[watcher->expected_count++] = name_key(parent->watch, name);
}

static void add_edit(struct fs_server *server, uint64_t directory_id, const char *name,
                     bool displacing)
{
    struct fs_watcher *watcher = server->watcher;
    /* In a flood it is the latest edits that a watcher must not miss. */
    if (watcher->edit_count == EDIT_LIMIT)
        drop_oldest_edit(watcher);
    struct edit **link = find_edit(watcher, directory_id, name);
    if (!*link) {
        *link = allocate(1, sizeof **link);
        **link = (struct edit){.directory_id = directory_id, .name = text_copy(name)};
        STAILQ_INSERT_TAIL(&watcher->queue, *link, link);
        if (watcher->edit_count++ == 0)
            server->listener.edited(server->listener.context);
    }
    (*link)->displacing |= displacing;
}

static void take_event(struct fs_server *server, const struct inotify_event *event)
{
    struct fs_watcher *watcher = server->watcher;
    if (event->wd < 0)
        return;
    struct fs_node **chain = &watcher->watched[event->wd % BUCKET_COUNT];
    /* A new directory may get the inode number of a removed one, and with it the node. */
    for (struct fs_node *node;
         (event->mask & IN_IGNORED) && (node = first_with_watch(*chain, event->wd));)
        fs_watch_remove(node);
    if (event->len == 0)
        return;
    for (size_t i = 0; i < watcher->expected_count; i++) {
        if (watcher->expected[i] == name_key(event->wd, event->name))
            return;
    }
    for (struct fs_node *node = first_with_watch(*chain, event->wd); node;
         node = first_with_watch(node->next_by_watch, event->wd))
        add_edit(server, node->id, event->name, event->mask & DISPLACING);
}

int fs_server_watch_fd(const struct fs_server *server)
{
    return server->watcher ? server->watcher->fd : -1;
}

void fs_server_notice_edits(struct fs_server *server)
{
    _Alignas(struct inotify_event) char buffer[8192];
    for (int pass = 0; pass < READS_PER_PASS; pass++) {
        ssize_t size = read(server->watcher->fd, buffer, sizeof buffer);
        for (ssize_t at = 0; at < size;) {
            const struct inotify_event *event = (const struct inotify_event *)(buffer + at);
            take_event(server, event);
            at += (ssize_t)(sizeof *event + event->len);
        }
        if (size < (ssize_t)sizeof buffer / 2)
            return;
    }
}

void fs_watch_settle(struct fs_server *server, bool succeeded)
{
    if (!server->watcher)
        return;
    if (succeeded && server->watcher->expected_count > 0)
        fs_server_notice_edits(server);
    server->watcher->expected_count = 0;
}

/* There is no index by name, so this goes through every node. */
static void list_displaced(struct fs_server *server, struct fs_edits *edits)
{
    bool any = false;
    for (struct edit *edit = STAILQ_FIRST(&server->watcher->queue); edit && !any;
         edit = STAILQ_NEXT(edit, link))
        any = edit->displacing;
    for (struct fs_node *node = any ? fs_nodes_next(server, NULL) : NULL;
         node && edits->displaced_count < FS_DISPLACED_LIMIT; node = fs_nodes_next(server, node)) {
        if (node->type != S_IFREG || !node->parent || !node->parent->watch)
            continue;
        const struct edit *edit = *find_edit(server->watcher, node->parent->id, node->name);
        scoped_object struct fs_object object = {0};
        if (edit && edit->displacing && fs_resolve(node, &object) == -ESTALE)
            edits->displaced[edits->displaced_count++] = node->id;
    }
    for (struct edit *edit = STAILQ_FIRST(&server->watcher->queue); edit;
         edit = STAILQ_NEXT(edit, link))
        edit->displacing = false;
}

/* NULL for what the guest is not to hear of. A name that has gone stands for its directory. */
static char *edited_path(struct fs_server *server, const struct edit *edit)
{
    const struct fs_node *directory = fs_node_find(server, edit->directory_id);
    char parent[PATH_MAX];
    char path[PATH_MAX];
    if (!directory || fs_node_path(directory, parent) < 0 ||
        fs_host_join(path, parent, edit->name) < 0 ||
        path_rules_match(directory->tree->rules, PATH_RULE_DENY, path))
        return NULL;
    struct stat status;
    bool present = fs_host_status(directory->tree->root_fd, path, &status) == 0;
    if (present && fs_entry_concealing_rule(directory->tree, path, &status))
        return NULL;
    return text_format("%s/%s", directory->tree->name, present ? path : parent);
}

bool fs_server_take_edits(struct fs_server *server, struct fs_edits *edits)
{
    struct fs_watcher *watcher = server->watcher;
    list_displaced(server, edits);
    for (size_t size = 0; watcher->edit_count > 0 && size < FS_EDIT_TEXT_LIMIT;) {
        scoped_free char *path = edited_path(server, STAILQ_FIRST(&watcher->queue));
        drop_oldest_edit(watcher);
        if (path && !text_list_contains(&edits->paths, path)) {
            text_list_add(&edits->paths, path);
            size += strlen(path);
        }
    }
    return watcher->edit_count > 0;
}
