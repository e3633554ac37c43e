/*
 * inotify does not say who made a change. But it queues an event before the system call returns,
 * and this thread both serves requests and reads events. So the queue is read at the end of each
 * request that changes something, and what it holds about that request's names is left out.
 */
#include "devices/fs/core/edits.h"

#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "devices/fs/core/entry.h"
#include "devices/fs/core/node.h"
#include "devices/fs/core/tree.h"
#include "devices/fs/core/watch.h"
#include "vmm/shared/paths/hash.h"

enum {
    BUCKET_COUNT = 1024,
    EDIT_LIMIT = 8192,
    READS_PER_PASS = 16,
};

struct edit {
    struct edit *next_in_bucket;
    STAILQ_ENTRY(edit) link;
    uint64_t directory_id;
    bool displacing; /* the name may have led to another file before */
    char *name;
};

struct fs_edit_queue {
    uint64_t expected[2]; /* by name_key; a rename has two names */
    size_t expected_count;
    struct edit *chains[BUCKET_COUNT]; /* by name_key */
    STAILQ_HEAD(, edit) queue;         /* the same, oldest first */
    size_t edit_count;
};

static uint64_t name_key(uint64_t directory, const char *name)
{
    return fs_hash_words(directory, fs_hash_path(name));
}

void fs_edits_start(struct fs_server *server)
{
    if (!server->listener.edited || !fs_trees_include_live(server) || !fs_watch_start(server))
        return;
    server->edits = allocate(1, sizeof *server->edits);
    STAILQ_INIT(&server->edits->queue);
}

static struct edit **find_edit(struct fs_edit_queue *waiting, uint64_t directory_id,
                               const char *name)
{
    struct edit **link = &waiting->chains[name_key(directory_id, name) % BUCKET_COUNT];
    while (*link && ((*link)->directory_id != directory_id || !text_equal((*link)->name, name)))
        link = &(*link)->next_in_bucket;
    return link;
}

static void drop_oldest_edit(struct fs_edit_queue *waiting)
{
    struct edit *edit = STAILQ_FIRST(&waiting->queue);
    STAILQ_REMOVE_HEAD(&waiting->queue, link);
    *find_edit(waiting, edit->directory_id, edit->name) = edit->next_in_bucket;
    waiting->edit_count--;
    free(edit->name);
    free(edit);
}

void fs_edits_stop(struct fs_server *server)
{
    if (!server->edits)
        return;
    while (server->edits->edit_count > 0)
        drop_oldest_edit(server->edits);
    close_fd(&server->watcher->fd);
    free_pointer(&server->watcher);
    free_pointer(&server->edits);
}

void fs_edits_expect(const struct fs_node *parent, const char *name)
{
    if (!parent || !parent->watch)
        return;
    struct fs_edit_queue *waiting = parent->tree->server->edits;
    if (waiting->expected_count < ARRAY_LENGTH(waiting->expected))
        waiting->expected[waiting->expected_count++] = name_key(parent->watch, name);
}

static void add_edit(struct fs_server *server, uint64_t directory_id, const char *name,
                     bool displacing)
{
    struct fs_edit_queue *waiting = server->edits;
    /* In a flood it is the latest edits that a watcher must not miss. */
    if (waiting->edit_count == EDIT_LIMIT)
        drop_oldest_edit(waiting);
    struct edit **link = find_edit(waiting, directory_id, name);
    if (!*link) {
        *link = allocate(1, sizeof **link);
        **link = (struct edit){.directory_id = directory_id, .name = text_copy(name)};
        STAILQ_INSERT_TAIL(&waiting->queue, *link, link);
        if (waiting->edit_count++ == 0)
            server->listener.edited(server->listener.context);
    }
    (*link)->displacing |= displacing;
}

static void take_event(struct fs_server *server, const struct inotify_event *event)
{
    struct fs_edit_queue *waiting = server->edits;
    if (event->wd < 0)
        return;
    struct fs_node **chain = &server->watcher->watched[event->wd % FS_WATCH_BUCKETS];
    /* A new directory may get the inode number of a removed one, and with it the node. */
    for (struct fs_node *node;
         (event->mask & IN_IGNORED) && (node = fs_watch_first(*chain, event->wd));)
        fs_watch_remove(node);
    if (event->len == 0)
        return;
    for (size_t i = 0; i < waiting->expected_count; i++) {
        if (waiting->expected[i] == name_key(event->wd, event->name))
            return;
    }
    for (struct fs_node *node = fs_watch_first(*chain, event->wd); node;
         node = fs_watch_first(node->next_by_watch, event->wd))
        add_edit(server, node->id, event->name, event->mask & FS_WATCH_DISPLACING);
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

void fs_edits_settle(struct fs_server *server, bool succeeded)
{
    if (!server->edits)
        return;
    if (succeeded && server->edits->expected_count > 0)
        fs_server_notice_edits(server);
    server->edits->expected_count = 0;
}

/* There is no index by name, so this goes through every node. */
static void list_displaced(struct fs_server *server, struct fs_edits *edits)
{
    bool any = false;
    for (struct edit *edit = STAILQ_FIRST(&server->edits->queue); edit && !any;
         edit = STAILQ_NEXT(edit, link))
        any = edit->displacing;
    for (struct fs_node *node = any ? fs_nodes_next(server, NULL) : NULL;
         node && edits->displaced_count < FS_DISPLACED_LIMIT; node = fs_nodes_next(server, node)) {
        if (node->type != S_IFREG || !node->parent || !node->parent->watch)
            continue;
        const struct edit *edit = *find_edit(server->edits, node->parent->id, node->name);
        scoped_object struct fs_object object = {0};
        if (edit && edit->displacing && fs_resolve(node, &object) == -ESTALE)
            edits->displaced[edits->displaced_count++] = node->id;
    }
    for (struct edit *edit = STAILQ_FIRST(&server->edits->queue); edit;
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
    struct fs_edit_queue *waiting = server->edits;
    list_displaced(server, edits);
    for (size_t size = 0; waiting->edit_count > 0 && size < FS_EDIT_TEXT_LIMIT;) {
        scoped_free char *path = edited_path(server, STAILQ_FIRST(&waiting->queue));
        drop_oldest_edit(waiting);
        if (path && !text_list_contains(&edits->paths, path)) {
            text_list_add(&edits->paths, path);
            size += strlen(path);
        }
    }
    return waiting->edit_count > 0;
}
