/* The synthetic root. The guest caches nothing of it, since a restore can change the shares. */
#include "devices/fs/core/entry.h"
#include "devices/fs/core/pinned.h"
#include "devices/fs/core/recorder.h"
#include "devices/fs/core/tree.h"
#include "devices/fs/core/watch.h"
#include "devices/fs/requests/request.h"

int fs_root_lookup(struct fs_request *request)
{
    char name[NAME_MAX + 1];
    int result = fs_request_text(request, name, sizeof name);
    if (result < 0)
        return result;
    struct fs_tree *tree = fs_trees_find(request->server, name);
    struct stat status;
    if (!tree)
        return -ENOENT;
    fs_pinned_reload(tree);
    result = fs_pinned_root_status(tree, &status);
    if (result < 0)
        return result;
    if (tree->recorder && !tree->pinned)
        fs_recorder_note(tree->recorder, "", &status);
    fs_watch_add(tree->root, tree->root_fd, ".");
    struct fuse_entry_out entry = fs_entry_describe(tree->root, &status);
    entry.entry_valid = 0;
    entry.entry_valid_nsec = 0;
    return fs_request_reply(request, &entry, sizeof entry);
}

int fs_root_getattr(struct fs_request *request)
{
    struct fuse_attr_out attributes = {
        .attr.ino = FUSE_ROOT_ID,
        .attr.mode = S_IFDIR | 0555,
        .attr.nlink = 2 + request->server->tree_count,
        .attr.uid = request->server->owner,
        .attr.gid = request->server->group,
    };
    return fs_request_reply(request, &attributes, sizeof attributes);
}

int fs_root_setattr(struct fs_request *request)
{
    const struct fuse_setattr_in *in = &request->in.setattr;
    if (in->valid & (FATTR_MODE | FATTR_SIZE | FATTR_ATIME | FATTR_MTIME))
        return -EROFS;
    if (in->valid & FATTR_UID)
        request->server->owner = in->uid;
    if (in->valid & FATTR_GID)
        request->server->group = in->gid;
    return fs_root_getattr(request);
}

int fs_root_opendir(struct fs_request *request)
{
    struct fuse_open_out opened = {0};
    return fs_request_reply(request, &opened, sizeof opened);
}

int fs_root_readdir(struct fs_request *request)
{
    size_t used = 0;
    for (uint64_t i = request->in.read.offset; i < request->server->tree_count; i++) {
        const struct fs_tree *tree = &request->server->trees[i];
        struct stat status;
        if (!fs_listing_has_room(request, used, tree->name))
            break;
        int result = fs_pinned_root_status(tree, &status);
        if (result < 0)
            return result;
        struct fuse_entry_out entry = {.attr.ino = fs_entry_inode(tree, tree->root->id, &status),
                                       .attr.mode = S_IFDIR};
        used += fs_listing_add(request, tree->name, i + 1, &entry);
    }
    return 0;
}
