#include "devices/fs/request.h"

#include "devices/fs/node.h"
#include "devices/fs/tree.h"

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
