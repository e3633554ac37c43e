#include "devices/fs/core/resolve.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#include "devices/fs/core/guard.h"
#include "devices/fs/core/node.h"
#include "devices/fs/core/pinned.h"
#include "devices/fs/core/tree.h"
#include "vmm/base/path.h"

void fs_object_close(struct fs_object *object)
{
    if (object->owned)
        close_fd(&object->fd);
    object->owned = false;
}

static int own(struct fs_object *object, int fd)
{
    if (fd < 0)
        return fd;
    object->fd = fd;
    object->owned = true;
    return fs_host_result(fstat(fd, &object->status));
}

bool fs_resolve_matches(const struct fs_node *node, const struct stat *status)
{
    if ((status->st_mode & S_IFMT) != node->type)
        return false;
    if (fs_is_branch(node->tree))
        return node->type == S_IFDIR || node->version == fs_version(node->tree, status);
    return fs_same_identity(node->identity, fs_identify(node->tree, status));
}

static int take_pinned(struct fs_node *node, struct fs_object *object)
{
    object->fd = -1;
    object->status = fs_pinned_status(node->tree, &object->item);
    if (!fs_resolve_matches(node, &object->status))
        return -ESTALE;
    node->unvetted = false;
    return 0;
}

static int follow_path(struct fs_node *node, struct fs_object *object)
{
    struct fs_tree *tree = node->tree;
    char path[PATH_MAX];
    int result = fs_node_path(node, path);
    result = result ?: fs_guard_read(tree, path);
    result = result ?: fs_pinned_find(tree, path, &object->item);
    if (result > 0)
        return take_pinned(node, object);
    object->item = (struct item){0};
    result = result ?: own(object, fs_host_open(tree->root_fd, path, O_PATH));
    if (result < 0)
        return fs_host_is_missing(result) ? -ESTALE : result;
    if (!fs_resolve_matches(node, &object->status))
        return -ESTALE;
    if (object->status.st_dev != tree->device && fs_host_is_procfs(object->fd))
        return -EACCES;
    if (node->unvetted || node->type == S_IFDIR)
        result = fs_tree_refuse(tree, path, fs_guard_concealing_rule(tree, node, &object->status));
    if (result == 0)
        node->unvetted = false;
    return result;
}

/* Restored state could name a path that no lookup would have let through. */
static int vet_ancestors(const struct fs_node *node)
{
    char path[PATH_MAX];
    int result = fs_node_path(node, path);
    while (result == 0 && node->parent->unvetted) {
        struct fs_node *highest = node->parent;
        while (highest->parent->unvetted)
            highest = highest->parent;
        scoped_object struct fs_object object = {0};
        result = follow_path(highest, &object);
    }
    return result;
}

int fs_resolve(struct fs_node *node, struct fs_object *object)
{
    if (fs_is_root(node)) {
        object->fd = node->tree->root_fd;
        return fs_pinned_root_status(node->tree, &object->status);
    }
    int result = node->unvetted ? vet_ancestors(node) : 0;
    return result < 0 ? result : follow_path(node, object);
}

int fs_resolve_reopen(const struct fs_server *server, int fd, int flags)
{
    /* Without O_NONBLOCK, a lease on the file would stall every other request. */
    return fs_host_result(
        openat(server->proc_fd, fs_host_link(fd).name, flags | O_NONBLOCK | O_CLOEXEC));
}

int fs_resolve_change(const struct fs_server *server, int fd, const struct fs_change *change)
{
    const struct fs_listener *listener = &server->listener;
    return listener->change ? listener->change(listener->context, fd, change)
                            : fs_change_make(server->proc_fd, fd, change);
}

int fs_resolve_chmod(const struct fs_server *server, int fd, mode_t mode)
{
    return fs_resolve_change(server, fd, &(struct fs_change){FS_CHANGE_MODE, .mode = mode});
}

void fs_place_close(struct fs_place *place)
{
    fs_object_close(&place->directory);
}

/* No lookup has vetted the host's directories on this path, so each is vetted here. */
static int open_unvetted(const struct fs_tree *tree, char *path, struct fs_object *object)
{
    int result = own(object, fs_host_open(tree->root_fd, "", O_PATH | O_DIRECTORY));
    for (const char *name; result == 0 && (name = strsep(&path, "/")) && *name;) {
        scoped_object struct fs_object above = *object;
        object->owned = false;
        result = own(object, fs_host_open(above.fd, name, O_PATH | O_DIRECTORY));
        if (result == 0 &&
            (fs_identity_listed(&tree->server->hidden.directories, &object->status) ||
             fs_host_is_procfs(object->fd)))
            result = -EACCES;
    }
    return result;
}

int fs_place_settle(struct fs_place *place, const struct item *listed)
{
    if (listed && !item_is_through(listed)) {
        place->pinned = true;
        place->item = *listed;
        return 0;
    }
    struct fs_tree *tree = place->parent->tree;
    int result = fs_pinned_find(tree, place->path, &place->item);
    place->pinned = result > 0;
    if (result != 0 || place->directory.owned)
        return MIN(result, 0);

    /* Only now does it matter whether the host still has the pinned directory. */
    scoped_free char *directory = path_parent(place->path);
    scoped_object struct fs_object object = {0};
    result = open_unvetted(tree, directory, &object);
    if (fs_host_is_missing(result)) {
        place->pinned = true;
        place->item = (struct item){0};
        return 0;
    }
    if (result < 0)
        return result;
    place->directory.fd = object.fd;
    place->directory.owned = object.owned;
    object.owned = false;
    return 0;
}

/* This saves a second search from the root. */
static const struct item *find_listed(const struct fs_place *place)
{
    struct listing listing;
    return fs_pinned_list(place->parent->tree, &place->directory.item, &listing) == 0
               ? listing_find(&listing, place->name)
               : NULL;
}

int fs_place_open(struct fs_place *place, struct fs_node *parent, const char *name)
{
    if (parent->type != S_IFDIR)
        return -ENOTDIR;
    char directory[PATH_MAX];
    int result = fs_host_check_name(name);
    result = result ?: fs_node_path(parent, directory);
    result = result ?: fs_host_join(place->path, directory, name);
    result = result ?: fs_guard_read(parent->tree, place->path);
    if (result < 0)
        return result;
    place->parent = parent;
    place->name = place->path + strlen(place->path) - strlen(name);
    if (fs_is_root(parent))
        place->directory.fd = parent->tree->root_fd;
    else
        result = fs_resolve(parent, &place->directory);
    bool in_pinned = parent->tree->pinned && !place->directory.owned;
    return result == 0 && in_pinned ? fs_place_settle(place, find_listed(place)) : result;
}

int fs_place_open_to_write(struct fs_place *place, struct fs_node *parent, const char *name)
{
    int result = fs_place_open(place, parent, name);
    return result < 0 ? result : fs_guard_write(parent->tree, place->path);
}

/* In a branch, a device node could also pose as a whiteout of the guest's overlay. */
static int reject_device(const struct stat *status)
{
    return S_ISCHR(status->st_mode) || S_ISBLK(status->st_mode) ? -ENOENT : 0;
}

int fs_place_status(const struct fs_place *place, struct stat *status)
{
    if (place->pinned) {
        *status = fs_pinned_status(place->parent->tree, &place->item);
        return place->item.mode ? 0 : -ENOENT;
    }
    if (fstatat(place->directory.fd, place->name, status, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    return reject_device(status);
}

int fs_place_object(const struct fs_place *place, struct fs_object *object)
{
    int result = own(object, fs_host_open(place->directory.fd, place->name, O_PATH));
    return result < 0 ? result : reject_device(&object->status);
}
