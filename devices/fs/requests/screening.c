/* Holds each request about a node to the screen (screen.h), and notes what the guest has written.
 */
#include <fcntl.h>
#include <sys/param.h>

#include "devices/fs/core/claims.h"
#include "devices/fs/core/descriptor.h"
#include "devices/fs/core/node.h"
#include "devices/fs/core/screen.h"
#include "devices/fs/core/tree.h"
#include "devices/fs/requests/request.h"

enum use {
    USE_LOOK,
    USE_COPY,   /* on the host, where nothing is masked */
    USE_EXTEND, /* at its end, or by emptying it, neither of which can lay a token bare */
    USE_CHANGE,
};

static enum use use_of(const struct fs_request *request)
{
    const union fs_arguments *in = &request->in;
    switch (request->header.opcode) {
    case FUSE_COPY_FILE_RANGE:
        return USE_COPY;
    case FUSE_OPEN:
        return (in->open.flags & O_ACCMODE) != O_RDONLY || (in->open.flags & O_TRUNC) ? USE_EXTEND
                                                                                      : USE_LOOK;
    case FUSE_WRITE:
        return (in->write.flags & O_APPEND) && !(in->write.write_flags & FUSE_WRITE_CACHE)
                   ? USE_EXTEND
                   : USE_CHANGE;
    case FUSE_SETATTR:
        return (in->setattr.valid & FATTR_SIZE) && in->setattr.size > 0 ? USE_CHANGE : USE_EXTEND;
    case FUSE_FALLOCATE:
        return USE_CHANGE;
    default:
        return USE_LOOK;
    }
}

/* Returns 1 if what the request makes of the file is the guest's own, with its `size` so far. */
static int admit(struct fs_node *node, enum use use, struct wire_writer *contents, uint64_t *size)
{
    struct fs_tree *tree = node->tree;
    struct classifier *classifier = fs_screen_classifier(tree);
    char path[PATH_MAX];
    if (node->type != S_IFREG)
        return 0;
    if (fs_node_path(node, path) < 0)
        return node->masked ? -ESTALE : 0;
    if (!node->linked && !classifier_kind(classifier, path))
        return node->masked ? -ESTALE : 0;

    scoped_object struct fs_object object = {0};
    /* The handler knows what to do about a file that has gone. */
    if (fs_descriptor_object(node, &object) < 0 || object.item.mode ||
        !classifier_concern(classifier, path, &object.status))
        return 0;
    *size = object.status.st_size;
    if (fs_claims_hold(tree, &object.status))
        return use >= USE_EXTEND;
    scoped_fd int fd = fs_resolve_reopen(tree->server, object.fd, O_RDONLY);
    enum credential_verdict verdict =
        classifier_judge(classifier, path, fd, &object.status, contents);
    node->masked = verdict >= CREDENTIAL_MASKED;
    if (credential_is_hidden(verdict))
        return -ESTALE;
    if (use == USE_COPY && contents->data)
        return -EOPNOTSUPP;
    if (verdict != CREDENTIAL_MASKED)
        return use >= USE_EXTEND;
    return use == USE_LOOK ||
                   (use == USE_EXTEND && classifier_kind(classifier, path) == CREDENTIAL_GIT_LOG)
               ? 0
               : fs_tree_refuse(tree, path, FS_CREDENTIAL_RULE);
}

/* Otherwise the user has written to it in the same instant, and it is not the guest's. */
static bool explains_size(const struct fs_request *request, uint64_t before, uint64_t after)
{
    const union fs_arguments *in = &request->in;
    switch (request->header.opcode) {
    case FUSE_OPEN:
        return after == (in->open.flags & O_TRUNC ? 0 : before);
    case FUSE_SETATTR:
        return after == (in->setattr.valid & FATTR_SIZE ? in->setattr.size : before);
    case FUSE_WRITE:
        return after == (use_of(request) == USE_EXTEND
                             ? before + in->write.size
                             : MAX(before, in->write.offset + in->write.size));
    case FUSE_FALLOCATE:
        return after == before || after == in->fallocate.offset + in->fallocate.length;
    default:
        return after == before || in->copy.off_out >= before;
    }
}

static void claim_node(const struct fs_request *request, struct fs_node *node, uint64_t size)
{
    scoped_object struct fs_object object = {0};
    if (node->tree->mode == FS_SHARE_READ_WRITE && fs_descriptor_object(node, &object) == 0 &&
        explains_size(request, size, object.status.st_size))
        fs_claims_add(node->tree, &object.status);
}

int fs_screening_run(struct fs_request *request, fs_handler *handler)
{
    scoped_writer struct wire_writer contents = {0}, overwritten = {0};
    struct fs_node *node = request->node;
    enum use use = fs_request_is_touch(request) ? USE_LOOK : use_of(request);
    uint64_t size = 0;
    int claims = admit(node, use, &contents, &size);
    if (claims == 0 && use == USE_COPY &&
        fs_request_other_node(request, request->in.copy.nodeid_out, &node) == 0)
        claims = admit(node, USE_CHANGE, &overwritten, &size);
    if (claims < 0)
        return claims;
    request->screened = contents.data ? &contents : NULL;
    int result = handler(request);
    request->screened = NULL;
    if (claims)
        claim_node(request, node, size);
    return result;
}
