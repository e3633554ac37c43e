#include "devices/fs/requests/request.h"

#include "devices/fs/core/entry.h"
#include "devices/fs/core/node.h"
#include "devices/fs/core/tree.h"
#include "vmm/shared/protocol/touch.h"

int fs_request_text(struct fs_request *request, char *text, size_t capacity)
{
    for (size_t i = 0; i < capacity; i++) {
        if (!vectors_read(request->input, &text[i], 1))
            return -EINVAL;
        if (text[i] == '\0')
            return 0;
    }
    return -ENAMETOOLONG;
}

int fs_request_reply(struct fs_request *request, const void *bytes, size_t size)
{
    return vectors_write(request->output, bytes, size) ? 0 : -EINVAL;
}

int fs_request_reply_entry(struct fs_request *request, struct fs_node *node,
                           const struct stat *status)
{
    struct fuse_entry_out entry = fs_entry_describe(node, status);
    return fs_request_reply(request, &entry, sizeof entry);
}

int fs_request_other_node(const struct fs_request *request, uint64_t id, struct fs_node **node)
{
    *node = fs_node_find(request->server, id);
    if (!*node)
        return id == FUSE_ROOT_ID ? -EXDEV : -ESTALE;
    return (*node)->tree == request->node->tree ? 0 : -EXDEV;
}

bool fs_request_decline(struct fs_request *request)
{
    struct fs_server *server = request->server;
    if (server->tree_count > 0 && !fs_trees_include_live(server))
        server->calls_declined = true;
    return server->calls_declined;
}

bool fs_request_is_touch(const struct fs_request *request)
{
    const struct fuse_setattr_in *in = &request->in.setattr;
    const uint32_t changes = FATTR_MODE | FATTR_SIZE | FATTR_ATIME | FATTR_MTIME | FATTR_MTIME_NOW |
                             FATTR_UID | FATTR_GID;
    return request->header.opcode == FUSE_SETATTR && (in->valid & changes) == FATTR_MTIME &&
           in->mtime == FS_TOUCH_SECONDS &&
           (in->mtimensec == FS_TOUCH_NANOSECONDS ||
            in->mtimensec == FS_TOUCH_DISPLACED_NANOSECONDS);
}
