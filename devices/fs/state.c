/*
 * Saving and restoring a session. Restoring opens nothing by name: each node is checked against
 * the host and the rules when it is first used, as any lookup would be.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "devices/fs/core/claims.h"
#include "devices/fs/core/descriptor.h"
#include "devices/fs/core/leases.h"
#include "devices/fs/core/node.h"
#include "devices/fs/core/tree.h"
#include "devices/fs/core/watch.h"
#include "devices/fs/server.h"
#include "vmm/base/io.h"

enum {
    STATE_VERSION = 1,
    STATE_VERSION_WITH_CLAIMS = 2, /* which follow the nodes */
    STATE_VERSION_WITH_LEASES = 3, /* which follow the claims */
    CONTENTS_LIMIT = 64 << 20,     /* of all open files that have no name, together */
};

enum node_flag {
    NODE_INDEXED = 1 << 0,
    NODE_LINKED = 1 << 1,
    NODE_UNCACHED = 1 << 2,
    NODE_MARK = 1 << 3,     /* a mark follows */
    NODE_CONTENTS = 1 << 4, /* a mode, an mtime and the contents follow */
};

/* A copy can stand in for a file unless it would take writes that another name should show. */
static bool save_contents(const struct fs_descriptor *descriptor, size_t *budget,
                          struct wire_writer *tail)
{
    struct stat status;
    struct error error;
    if (fstat(descriptor->fd, &status) < 0 || (size_t)status.st_size > *budget ||
        (status.st_nlink > 0 && descriptor->access == FS_ACCESS_WRITE))
        return false;
    wire_put_u32(tail, status.st_mode);
    wire_put_u64(tail, status.st_mtim.tv_sec);
    wire_put_u32(tail, status.st_mtim.tv_nsec);
    wire_put_u32(tail, status.st_size);
    if (!io_read_at(descriptor->fd, wire_extend(tail, status.st_size), status.st_size, 0, &error)) {
        wire_writer_clear(tail);
        return false;
    }
    *budget -= status.st_size;
    return true;
}

/* Returns the flag for what it wrote. */
static uint8_t save_open_file(const struct fs_node *node, size_t *budget, struct wire_writer *tail)
{
    const struct fs_descriptor *descriptor = node->descriptor;
    if (node->opens == 0 || (!descriptor && !node->mark))
        return 0;
    if (descriptor && !node->masked && !fs_descriptor_is_reopenable(descriptor) &&
        save_contents(descriptor, budget, tail))
        return NODE_CONTENTS;
    struct fs_mark mark = descriptor ? fs_descriptor_mark(descriptor) : *node->mark;
    wire_put_u64(tail, mark.generation);
    wire_put_u64(tail, mark.stamp);
    wire_put_u64(tail, mark.start_hash);
    wire_put_u8(tail, mark.start_size);
    return NODE_MARK;
}

static void save_node(const struct fs_node *node, size_t *budget, struct wire_writer *state)
{
    scoped_writer struct wire_writer tail = {0};
    uint8_t flags = save_open_file(node, budget, &tail) | (node->indexed ? NODE_INDEXED : 0) |
                    (node->linked ? NODE_LINKED : 0) | (node->uncached ? NODE_UNCACHED : 0);
    wire_put_u8(state, node->tree - node->tree->server->trees);
    wire_put_u64(state, node->id);
    wire_put_u64(state, node->parent ? node->parent->id : 0);
    wire_put_text(state, node->name);
    wire_put_u16(state, node->type);
    wire_put_u8(state, flags);
    wire_put_u64(state, node->identity.device);
    wire_put_u64(state, node->identity.inode);
    wire_put_u64(state, node->lookups);
    wire_put_u32(state, node->opens);
    wire_put_u64(state, node->told);
    wire_put_u64(state, node->version);
    wire_put_bytes(state, tail.data, tail.size);
}

void fs_server_save(struct fs_server *server, struct wire_writer *state)
{
    uint32_t version = server->leases.count  ? STATE_VERSION_WITH_LEASES
                       : server->claim_count ? STATE_VERSION_WITH_CLAIMS
                                             : STATE_VERSION;
    wire_put_u32(state, version);
    wire_put_u8(state, server->initialized);
    wire_put_u8(state, server->maps_uncached);
    wire_put_u8(state, server->calls_declined);
    wire_put_u32(state, server->owner);
    wire_put_u32(state, server->group);
    wire_put_u64(state, server->nodes.next_id);
    wire_put_u8(state, server->tree_count);
    for (size_t i = 0; i < server->tree_count; i++) {
        wire_put_text(state, server->trees[i].name);
        wire_put_u8(state, fs_is_branch(&server->trees[i]));
    }
    wire_put_u32(state, server->nodes.count - server->tree_count);
    size_t budget = CONTENTS_LIMIT;
    for (const struct fs_node *node = NULL; (node = fs_nodes_next(server, node));) {
        if (!fs_is_root(node))
            save_node(node, &budget, state);
    }
    if (version >= STATE_VERSION_WITH_CLAIMS)
        fs_claims_save(server, state);
    if (version >= STATE_VERSION_WITH_LEASES)
        fs_leases_save(server, state);
}

struct saved_name {
    struct fs_node *node;
    uint64_t parent_id;
    const char *name;
};

struct restoring {
    struct fs_server *server;
    struct fs_tree *trees[FS_SHARE_LIMIT]; /* by saved position; NULL for a share that is gone */
    size_t tree_count;
    struct saved_name *names; /* given out once all nodes exist */
    size_t name_count;
    size_t contents_size;
};

/* On the share's own filesystem, so that what the guest adds is bounded as it was before. */
static int make_nameless_file(const struct fs_tree *tree)
{
    if (tree->mode != FS_SHARE_READ_WRITE)
        return memfd_create("cordon-deleted", MFD_CLOEXEC);
    int fd = openat(tree->root_fd, ".", O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        return fd;
    uint64_t random;
    io_random(&random, sizeof random);
    scoped_free char *name = text_format(".cordon-deleted-%016" PRIx64, random);
    fd = openat(tree->root_fd, name, O_CREAT | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        unlinkat(tree->root_fd, name, 0);
    return fd;
}

/* A file that cannot be made again is stale, which is no reason to refuse the whole session. */
static bool restore_contents(struct restoring *restoring, struct fs_node *node,
                             struct wire_reader *tail)
{
    mode_t mode = wire_get_u32(tail) & ACCESSPERMS;
    struct fs_change dating = {FS_CHANGE_TIMES, .times[0].tv_nsec = UTIME_OMIT};
    dating.times[1].tv_sec = (time_t)wire_get_u64(tail);
    dating.times[1].tv_nsec = wire_get_u32(tail);
    struct wire_reader contents = wire_get_bytes(tail);
    restoring->contents_size += contents.size;
    if (tail->failed || restoring->contents_size > CONTENTS_LIMIT)
        return false;
    struct error error;
    scoped_fd int fd = make_nameless_file(node->tree);
    if (fd >= 0 && io_write(fd, contents.data, contents.size, &error) &&
        fs_resolve_chmod(node->tree->server, fd, mode) == 0 &&
        fs_resolve_change(node->tree->server, fd, &dating) == 0)
        fs_descriptor_adopt(node, take_fd(&fd), FS_ACCESS_READ);
    return true;
}

static bool restore_open_file(struct restoring *restoring, struct fs_node *node, uint8_t flags,
                              struct wire_reader *tail)
{
    if (!(flags & (NODE_MARK | NODE_CONTENTS)))
        return wire_finished(tail);
    if (node->type != S_IFREG || node->opens == 0 || fs_is_branch(node->tree))
        return false;
    if (flags & NODE_CONTENTS)
        return restore_contents(restoring, node, tail) && wire_finished(tail);
    node->mark = allocate(1, sizeof *node->mark);
    node->mark->generation = wire_get_u64(tail);
    node->mark->stamp = wire_get_u64(tail);
    node->mark->start_hash = wire_get_u64(tail);
    node->mark->start_size = wire_get_u8(tail);
    return wire_finished(tail);
}

static bool is_served_type(mode_t type)
{
    return type == S_IFREG || type == S_IFDIR || type == S_IFLNK || type == S_IFIFO ||
           type == S_IFSOCK;
}

static bool is_free_id(const struct fs_tree *tree, uint64_t id)
{
    bool in_range = fs_is_branch(tree) ? id >> 63 : id > 1 && id < tree->server->nodes.next_id;
    return in_range && !fs_node_find(tree->server, id);
}

static bool restore_node(struct restoring *restoring, struct wire_reader *state)
{
    uint8_t position = wire_get_u8(state);
    struct fs_node saved = {.id = wire_get_u64(state), .unvetted = true};
    uint64_t parent_id = wire_get_u64(state);
    const char *name = wire_get_text(state);
    saved.type = wire_get_u16(state);
    uint8_t flags = wire_get_u8(state);
    saved.linked = flags & NODE_LINKED;
    saved.uncached = flags & NODE_UNCACHED;
    saved.identity.device = wire_get_u64(state);
    saved.identity.inode = wire_get_u64(state);
    saved.lookups = wire_get_u64(state);
    saved.opens = wire_get_u32(state);
    saved.told = wire_get_u64(state);
    saved.version = wire_get_u64(state);
    struct wire_reader tail = wire_get_bytes(state);
    if (state->failed || position >= restoring->tree_count || !is_served_type(saved.type) ||
        (parent_id && fs_host_check_name(name) < 0))
        return false;
    saved.tree = restoring->trees[position];
    if (!saved.tree)
        return true;

    struct fs_node *node =
        is_free_id(saved.tree, saved.id) ? fs_node_add(saved.tree, saved.id) : NULL;
    if (!node)
        return false;
    saved.next_by_id = node->next_by_id;
    *node = saved;
    if (!(flags & NODE_CONTENTS)) {
        if ((flags & NODE_INDEXED) && !fs_node_find_identity(node->tree, node->identity))
            fs_node_index(node);
        if (parent_id)
            *array_append(restoring->names, restoring->name_count) =
                (struct saved_name){node, parent_id, name};
    }
    return restore_open_file(restoring, node, flags, &tail);
}

static bool restore_trees(struct restoring *restoring, struct wire_reader *state)
{
    restoring->tree_count = wire_get_u8(state);
    if (restoring->tree_count > FS_SHARE_LIMIT)
        return false;
    for (size_t i = 0; i < restoring->tree_count; i++) {
        struct fs_tree *tree = fs_trees_find(restoring->server, wire_get_text(state));
        bool branch = wire_get_u8(state);
        restoring->trees[i] = tree && fs_is_branch(tree) == branch ? tree : NULL;
    }
    return true;
}

static bool restore_session(struct restoring *restoring, struct wire_reader *state)
{
    struct fs_server *server = restoring->server;
    server->initialized = wire_get_u8(state);
    server->maps_uncached = wire_get_u8(state);
    server->calls_declined = wire_get_u8(state);
    server->owner = wire_get_u32(state);
    server->group = wire_get_u32(state);
    server->nodes.next_id = wire_get_u64(state);
    if (server->nodes.next_id < 2 || server->nodes.next_id >> 62 ||
        !restore_trees(restoring, state))
        return false;
    for (uint32_t count = wire_get_u32(state); count > 0; count--) {
        if (!restore_node(restoring, state))
            return false;
    }
    for (size_t i = 0; i < restoring->name_count; i++) {
        const struct saved_name *saved = &restoring->names[i];
        struct fs_node *parent = fs_node_find(server, saved->parent_id);
        if (!parent || parent->tree != saved->node->tree)
            return false;
        fs_node_move(saved->node, parent, saved->name);
    }
    return !state->failed;
}

static void watch_directories(struct fs_server *server)
{
    struct fs_node *node = server->watcher ? fs_nodes_next(server, NULL) : NULL;
    for (; node && !server->watcher->exhaustion_reported; node = fs_nodes_next(server, node)) {
        scoped_object struct fs_object object = {0};
        if (node->type == S_IFDIR && fs_resolve(node, &object) == 0)
            fs_watch_add(node, object.fd, ".");
    }
}

bool fs_server_restore(struct fs_server *server, struct wire_reader *state, struct error *error)
{
    uint32_t version = wire_get_u32(state);
    if (version < STATE_VERSION || version > STATE_VERSION_WITH_LEASES)
        return failure(error, "the saved file server is of another version; use the Cordon that "
                              "saved it");
    struct restoring restoring = {.server = server};
    bool sound = restore_session(&restoring, state) &&
                 (version < STATE_VERSION_WITH_CLAIMS || fs_claims_restore(server, state)) &&
                 (version < STATE_VERSION_WITH_LEASES || fs_leases_restore(server, state));
    free(restoring.names);
    if (sound && !(server->calls_declined && fs_trees_include_live(server))) {
        watch_directories(server);
        return true;
    }
    fs_server_reset(server);
    if (!sound)
        return failure(error, "the saved file server is corrupt; use another snapshot");
    return failure(error, "a sandbox that started with only branched directories cannot gain a "
                          "live one; create a new sandbox with that mount");
}
