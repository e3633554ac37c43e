/*
 * Reading directories. Offsets are the host's own, or positions in a pinned listing, so an open
 * directory needs no state here and carries on in another process. A few cursors hold what was read
 * ahead, which saves seeking: older tmpfs counts offsets by position, and would skip entries while
 * the guest deletes.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "devices/fs/core/entry.h"
#include "devices/fs/core/leases.h"
#include "devices/fs/core/node.h"
#include "devices/fs/core/pinned.h"
#include "devices/fs/core/tree.h"
#include "devices/fs/requests/request.h"
#include "vmm/base/clock.h"

enum {
    BATCH_SIZE = 32 << 10,
    LISTING_LIMIT = 128 << 10,
};

struct fs_cursor {
    uint64_t node_id;
    int fd;
    uint64_t first_offset, next_offset; /* of the batch, and of what follows it */
    size_t size;                        /* of the batch; 0 at the end of the directory */
    _Alignas(struct dirent64) char batch[BATCH_SIZE];
};

static void cursor_destroy(struct fs_cursor *cursor)
{
    if (cursor)
        close_fd(&cursor->fd);
    free(cursor);
}

void fs_cursors_clear(struct fs_server *server)
{
    for (size_t i = 0; i < FS_CURSOR_LIMIT; i++)
        cursor_destroy(take_pointer(&server->cursors[i]));
}

static struct fs_cursor *take_cursor(struct fs_server *server, uint64_t node_id)
{
    for (size_t i = 0; i < FS_CURSOR_LIMIT; i++) {
        if (server->cursors[i] && server->cursors[i]->node_id == node_id)
            return take_pointer(&server->cursors[i]);
    }
    return NULL;
}

static void keep_cursor(struct fs_server *server, struct fs_cursor *cursor)
{
    for (size_t i = 0; i < FS_CURSOR_LIMIT && cursor; i++) {
        struct fs_cursor *older = server->cursors[i];
        server->cursors[i] = cursor;
        cursor = older;
    }
    cursor_destroy(cursor);
}

static const struct dirent64 *entry_at(const struct fs_cursor *cursor, size_t position)
{
    return (const struct dirent64 *)(cursor->batch + position);
}

static int read_batch(struct fs_cursor *cursor)
{
    int size = fs_host_result(getdents64(cursor->fd, cursor->batch, BATCH_SIZE));
    if (size < 0)
        return size;
    cursor->size = size;
    cursor->first_offset = cursor->next_offset;
    for (size_t at = 0; at < cursor->size; at += entry_at(cursor, at)->d_reclen)
        cursor->next_offset = entry_at(cursor, at)->d_off;
    return 0;
}

/* Returns the position in the batch of the entry at `offset`. */
static int seek_cursor(struct fs_cursor *cursor, uint64_t offset)
{
    uint64_t here = cursor->first_offset;
    for (size_t at = 0; at < cursor->size; at += entry_at(cursor, at)->d_reclen) {
        if (here == offset)
            return (int)at;
        here = entry_at(cursor, at)->d_off;
    }
    if (offset != cursor->next_offset && lseek(cursor->fd, (off_t)offset, SEEK_SET) < 0)
        return -errno;
    cursor->next_offset = offset;
    return read_batch(cursor);
}

static size_t listed_size(const struct fs_request *request, const char *name)
{
    bool plus = request->header.opcode == FUSE_READDIRPLUS;
    return FUSE_DIRENT_ALIGN((plus ? FUSE_NAME_OFFSET_DIRENTPLUS : FUSE_NAME_OFFSET) +
                             strlen(name));
}

bool fs_listing_has_room(const struct fs_request *request, size_t used, const char *name)
{
    size_t size = listed_size(request, name);
    return size <= request->output->size &&
           used + size <= MIN(request->in.read.size, LISTING_LIMIT);
}

size_t fs_listing_add(struct fs_request *request, const char *name, uint64_t next_offset,
                      const struct fuse_entry_out *entry)
{
    struct fuse_dirent head = {
        .ino = entry->attr.ino,
        .off = next_offset,
        .namelen = strlen(name),
        .type = IFTODT(entry->attr.mode),
    };
    if (request->header.opcode == FUSE_READDIRPLUS)
        vectors_write(request->output, entry, sizeof *entry);
    vectors_write(request->output, &head, FUSE_NAME_OFFSET);
    vectors_write(request->output, name, head.namelen);
    vectors_zero(request->output, FUSE_DIRENT_ALIGN(head.namelen) - head.namelen);
    return listed_size(request, name);
}

struct reading {
    struct fs_request *request;
    char path[PATH_MAX];
    struct fs_place place; /* of the entry in hand */
};

static uint64_t dot_inode(const struct reading *reading, const char *name, uint64_t host_inode)
{
    const struct fs_node *node = reading->request->node;
    struct stat status = reading->place.directory.status;
    if (text_equal(name, "..") && node->parent) {
        node = node->parent;
        status.st_ino = host_inode;
    }
    return fs_entry_inode(node->tree, node->id, &status);
}

/*
 * False for an entry that the guest is not to see. A node ID of 0 gives no more than the name.
 * `status` has what the directory itself says of it, and so has `listed` if that is pinned.
 */
static bool describe(struct reading *reading, const char *name, struct stat status,
                     const struct item *listed, struct fuse_entry_out *entry)
{
    struct fs_place *place = &reading->place;
    struct fs_tree *tree = place->parent->tree;
    if (text_equal(name, ".") || text_equal(name, "..")) {
        entry->attr =
            (struct fuse_attr){.ino = dot_inode(reading, name, status.st_ino), .mode = S_IFDIR};
        return true;
    }

    place->name = name;
    if (fs_host_join(place->path, reading->path, place->name) < 0 ||
        path_rules_match(tree->rules, PATH_RULE_DENY, place->path) ||
        (listed && fs_place_settle(place, listed) < 0))
        return false;

    int result = fs_place_status(place, &status);
    /* The pinned listing will not show when it comes back, so the front end must look out for it.
     */
    if (result == -ENOENT && place->directory.item.mode)
        fs_entry_missing(place);
    if (result == -ENOENT || S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode))
        return false;
    if (!place->pinned && fs_entry_concealing_rule(tree, place->path, &status)) {
        place->parent->leases.incomplete = true;
        return false;
    }

    struct fs_node *node = NULL;
    if (result == 0 && reading->request->header.opcode == FUSE_READDIRPLUS &&
        fs_entry_node(place, &status, &node) == 0) {
        fs_leases_offer(node, place->path, &status);
        *entry = fs_entry_describe(node, &status);
    } else {
        place->parent->leases.incomplete = true;
        entry->attr.ino = fs_entry_inode(tree, fs_path_id(tree, place->path), &status);
        entry->attr.mode = status.st_mode;
    }
    return true;
}

/* Offsets count the two dot entries, and then the children. */
static int list_pinned(struct reading *reading)
{
    struct fs_request *request = reading->request;
    struct listing listing;
    size_t used = 0;
    request->node->listed = true;
    int result = fs_pinned_list(request->node->tree, &reading->place.directory.item, &listing);
    for (uint64_t at = request->in.read.offset; result == 0 && at < listing.count + 2; at++) {
        const char *name = at == 0 ? "." : at == 1 ? ".." : listing_name(&listing, at - 2);
        const struct item *item = at < 2 ? NULL : &listing.children[at - 2].item;
        struct stat status = {.st_mode = item ? item->mode : S_IFDIR};
        struct fuse_entry_out entry = {0};
        if (!fs_listing_has_room(request, used, name))
            return used > 0 ? 0 : -EINVAL;
        if (describe(reading, name, status, item, &entry))
            used += fs_listing_add(request, name, at + 1, &entry);
    }
    return result;
}

/* An empty reply means the end, so this reads on until it has something to show. */
static int list_entries(struct reading *reading, struct fs_cursor *cursor)
{
    struct fs_request *request = reading->request;
    size_t used = 0;
    int position = seek_cursor(cursor, request->in.read.offset);
    while (position >= 0 && (size_t)position < cursor->size) {
        const struct dirent64 *host = entry_at(cursor, position);
        struct fuse_entry_out entry = {0};
        if (!fs_listing_has_room(request, used, host->d_name))
            return used > 0 ? 0 : -EINVAL;
        const struct stat status = {
            .st_dev = reading->place.directory.status.st_dev,
            .st_ino = host->d_ino,
            .st_mode = DTTOIF(host->d_type),
        };
        if (describe(reading, host->d_name, status, NULL, &entry))
            used += fs_listing_add(request, host->d_name, host->d_off, &entry);
        position += host->d_reclen;
        if ((size_t)position == cursor->size && used == 0)
            position = read_batch(cursor);
    }
    return MIN(position, 0);
}

static int open_cursor(const struct reading *reading, struct fs_cursor **cursor)
{
    int fd = fs_resolve_reopen(reading->request->server, reading->place.directory.fd,
                               O_RDONLY | O_DIRECTORY);
    if (fd < 0)
        return fd;
    *cursor = reallocate(NULL, 1, sizeof **cursor);
    memset(*cursor, 0, offsetof(struct fs_cursor, batch));
    (*cursor)->node_id = reading->request->node->id;
    (*cursor)->fd = fd;
    return 0;
}

/* Every listing ends with a request that finds nothing, and needs no look at the path. */
static bool is_at_end(struct fs_cursor *cursor, uint64_t offset)
{
    return cursor && offset == cursor->next_offset && read_batch(cursor) == 0 && cursor->size == 0;
}

int fs_readdir(struct fs_request *request)
{
    struct fs_node *node = request->node;
    if (node->type != S_IFDIR)
        return -ENOTDIR;
    struct fs_cursor *cursor = take_cursor(request->server, node->id);
    if (request->in.read.offset == 0)
        cursor_destroy(take_pointer(&cursor));
    if (is_at_end(cursor, request->in.read.offset)) {
        cursor_destroy(cursor);
        return 0;
    }
    struct reading reading = {.request = request, .place.parent = node};
    int result = fs_node_path(node, reading.path);
    result = result ?: fs_resolve(node, &reading.place.directory);
    if (result == 0 && fs_is_root(node) && node->tree->pinned)
        result = MIN(fs_pinned_find(node->tree, "", &reading.place.directory.item), 0);
    bool pinned = reading.place.directory.item.mode != 0;
    if (result == 0 && !pinned && !cursor)
        result = open_cursor(&reading, &cursor);
    if (result == 0)
        result = pinned ? list_pinned(&reading) : list_entries(&reading, cursor);
    fs_place_close(&reading.place);
    node->refreshed = clock_milliseconds();
    if (result == 0)
        keep_cursor(request->server, cursor);
    else
        cursor_destroy(cursor);
    /* A directory that is known to be removed is empty. */
    return result == -ESTALE && (fs_is_branch(node->tree) || !node->parent) ? 0 : result;
}

/*
 * Listing a directory also refreshes the attributes of its files, some 25 to a request. So the
 * guest's copy of an unchanged listing saves requests only while it holds those already.
 */
static int may_keep_listing(struct fs_node *node)
{
    scoped_object struct fs_object object = {0};
    int result = fs_resolve(node, &object);
    if (result < 0)
        return result == -ESTALE && !node->parent ? 0 : result;
    bool unchanged = node->version == fs_version(node->tree, &object.status);
    node->version = fs_settled_version(node->tree, &object.status);
    if (unchanged &&
        ((node->leases.count > 0 && !node->leases.incomplete) ||
         clock_milliseconds() - node->refreshed < node->tree->server->live_cache_milliseconds))
        return true;
    node->leases.incomplete = false;
    return false;
}

int fs_opendir(struct fs_request *request)
{
    struct fs_node *node = request->node;
    if (node->type != S_IFDIR)
        return -ENOTDIR;
    if (fs_request_decline(request))
        return -ENOSYS;
    int keep = fs_is_branch(node->tree) ? 1 : may_keep_listing(node);
    if (keep < 0)
        return keep;
    struct fuse_open_out out = {.open_flags = FOPEN_CACHE_DIR | (keep ? FOPEN_KEEP_CACHE : 0)};
    return fs_request_reply(request, &out, sizeof out);
}

int fs_releasedir(struct fs_request *request)
{
    cursor_destroy(take_cursor(request->server, request->header.nodeid));
    return 0;
}

int fs_fsyncdir(struct fs_request *request)
{
    struct fs_node *node = request->node;
    if (!node || node->tree->mode != FS_SHARE_READ_WRITE)
        return 0;
    if (node->type != S_IFDIR)
        return -ENOTDIR;
    scoped_object struct fs_object object = {0};
    int result = fs_resolve(node, &object);
    if (result < 0)
        return result;
    scoped_fd int fd = fs_resolve_reopen(request->server, object.fd, O_RDONLY | O_DIRECTORY);
    return fd < 0 ? fd : fs_host_result(fsync(fd));
}
