/*
 * Opening and closing files. The handle of an open file is its node's ID: all opens of a node
 * share one host descriptor, so there is no table of handles for the guest to fill.
 *
 * OPEN is where a live share catches up with the host. Its reply carries no attributes, so if
 * those that the guest holds are out of date it is refused with ESTALE, and the guest's kernel
 * looks the path up again and repeats it, once.
 */
#include <fcntl.h>
#include <unistd.h>

#include "devices/fs/core/descriptor.h"
#include "devices/fs/core/edits.h"
#include "devices/fs/core/leases.h"
#include "devices/fs/core/node.h"
#include "devices/fs/core/tree.h"
#include "devices/fs/requests/request.h"

/*
 * A file opened only for writing goes round the guest's page cache, which saves a copy and a query
 * for security.capability. So does every open that overlaps it: the guest's kernel can cache a
 * page just before such a write changes it, and would then read it wrong.
 */
int fs_open_reply(struct fs_request *request, struct fs_node *node, uint32_t open_flags,
                  bool keep_cache)
{
    if (node->opens == UINT32_MAX)
        return -ENFILE;
    if (node->opens++ == 0)
        node->uncached = request->server->maps_uncached && (open_flags & O_ACCMODE) == O_WRONLY;
    struct fuse_open_out out = {
        .fh = node->id,
        .open_flags = (keep_cache ? FOPEN_KEEP_CACHE : 0) | (node->uncached ? FOPEN_DIRECT_IO : 0),
    };
    return fs_request_reply(request, &out, sizeof out);
}

static bool take_retry(const struct fs_request *request)
{
    for (size_t i = 0; i < FS_RETRY_LIMIT; i++) {
        struct fs_retry *retry = &request->server->retries[i];
        if (retry->node_id == request->node->id && retry->process == request->header.pid) {
            *retry = (struct fs_retry){0};
            return true;
        }
    }
    return false;
}

static int ask_for_retry(const struct fs_request *request)
{
    struct fs_server *server = request->server;
    server->retries[server->next_retry++ % FS_RETRY_LIMIT] =
        (struct fs_retry){request->node->id, request->header.pid};
    return -ESTALE;
}

static int find_live_file(const struct fs_request *request, struct fs_object *object)
{
    struct fs_node *node = request->node;
    bool repeated = take_retry(request);
    int result = fs_resolve(node, object);
    /* The guest has not come by the name, but through /proc, or as it was removing that name. */
    if (result == -ESTALE && node->descriptor && (repeated || (!node->indexed && !node->parent))) {
        fs_object_close(object);
        return fs_descriptor_object(node, object);
    }
    if (result == -ESTALE)
        return ask_for_retry(request);
    bool outdated = result == 0 && node->told && node->told != fs_stamp(&object->status);
    return outdated && !repeated && !(request->in.open.flags & O_TRUNC) ? ask_for_retry(request)
                                                                        : result;
}

static int open_live(struct fs_request *request, enum fs_access access)
{
    struct fs_node *node = request->node;
    uint32_t flags = request->in.open.flags;
    scoped_object struct fs_object object = {0};
    int result = find_live_file(request, &object);
    int fd = result < 0 ? result : fs_descriptor_open(node, &object, access);
    if (fd < 0)
        return fd;
    bool unchanged = node->version == fs_version(node->tree, &object.status);
    node->version = fs_settled_version(node->tree, &object.status);
    if (flags & O_TRUNC) {
        if (ftruncate(fd, 0) < 0)
            return -errno;
        node->told = 0;
        node->version = 0;
        node->tree->unsynced = true;
        fs_edits_expect(node->parent, node->name);
    }
    fs_leases_note_open(node, &object.status);
    return fs_open_reply(request, node, flags, unchanged);
}

int fs_open(struct fs_request *request)
{
    struct fs_node *node = request->node;
    uint32_t flags = request->in.open.flags;
    bool writing = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
    if (node->type != S_IFREG)
        return node->type == S_IFDIR ? -EISDIR : -EINVAL;
    if (writing && node->tree->mode != FS_SHARE_READ_WRITE)
        return -EROFS;
    if (!fs_is_branch(node->tree))
        return open_live(request, writing ? FS_ACCESS_WRITE : FS_ACCESS_READ);
    if (fs_request_decline(request))
        return -ENOSYS;
    struct fuse_open_out out = {.open_flags = FOPEN_KEEP_CACHE};
    return fs_request_reply(request, &out, sizeof out);
}

int fs_release(struct fs_request *request)
{
    struct fs_node *node = fs_node_find(request->server, request->header.nodeid);
    if (!node || fs_is_branch(node->tree))
        return 0;
    if (node->opens == 0 || request->in.release.fh != node->id)
        return -EBADF;
    if (--node->opens == 0) {
        fs_leases_note_closed(node);
        /* Of a deleted file, an OPEN may yet be on its way. */
        if (node->indexed)
            fs_node_close(node);
        fs_node_collect(node);
    }
    return 0;
}
