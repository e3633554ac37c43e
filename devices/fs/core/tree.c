#include "devices/fs/core/tree.h"

#include "vmm/base/clock.h"
#include "vmm/shared/paths/hash.h"

struct fs_tree *fs_trees_find(struct fs_server *server, const char *name)
{
    for (size_t i = 0; i < server->tree_count; i++) {
        if (text_equal(server->trees[i].name, name))
            return &server->trees[i];
    }
    return NULL;
}

bool fs_trees_include_live(const struct fs_server *server)
{
    for (size_t i = 0; i < server->tree_count; i++) {
        if (!fs_is_branch(&server->trees[i]))
            return true;
    }
    return false;
}

int fs_tree_refuse(const struct fs_tree *tree, const char *path, const char *rule)
{
    if (!rule)
        return 0;
    const struct fs_listener *listener = &tree->server->listener;
    if (listener->denied)
        listener->denied(listener->context, tree->name, path, rule);
    return -EACCES;
}

struct fs_identity fs_identify(const struct fs_tree *tree, const struct stat *status)
{
    return (struct fs_identity){status->st_dev == tree->device ? 0 : status->st_dev,
                                status->st_ino};
}

uint64_t fs_path_id(const struct fs_tree *tree, const char *path)
{
    return fs_hash_path(path) ^ tree->salt;
}

uint64_t fs_stamp(const struct stat *status)
{
    return 1 | fs_hash_words(status->st_mode, status->st_size, status->st_mtim.tv_sec,
                             status->st_mtim.tv_nsec);
}

uint64_t fs_version(const struct fs_tree *tree, const struct stat *status)
{
    if (tree->pinned && status->st_ino == 0)
        return fs_stamp(status);
    return 1 | fs_hash_words(fs_stamp(status), status->st_ino, status->st_ctim.tv_sec,
                             status->st_ctim.tv_nsec);
}

uint64_t fs_settled_version(const struct fs_tree *tree, const struct stat *status)
{
    int64_t changed = fs_change_time(status);
    bool settled = changed < clock_nanoseconds(CLOCK_REALTIME) - fs_time_step(changed);
    return settled ? fs_version(tree, status) : 0;
}
