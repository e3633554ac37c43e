#include "devices/fs/shares.h"

#include <fcntl.h>
#include <stdlib.h>

#include "devices/fs/core/pinned.h"
#include "devices/fs/core/recorder.h"
#include "devices/fs/core/screen.h"
#include "devices/fs/core/tree.h"
#include "devices/fs/server.h"
#include "vmm/shared/paths/hash.h"

/* Adds each directory above `path`, as far up as can be seen. */
static void list_ancestors(const char *path, struct fs_identity_list *list)
{
    scoped_free char *real = realpath(path, NULL);
    if (!real)
        return;
    for (char *slash = strrchr(real, '/'); slash; slash = strrchr(real, '/')) {
        struct stat status;
        *slash = '\0';
        if (stat(*real ? real : "/", &status) == 0)
            fs_identity_add(list, &status);
    }
}

static bool hide(struct fs_hidden *hidden, const struct text_list *paths, struct error *error)
{
    for (size_t i = 0; i < paths->count; i++) {
        struct stat status;
        if (stat(paths->items[i], &status) == 0) {
            fs_identity_add(&hidden->directories, &status);
            list_ancestors(paths->items[i], &hidden->above);
        } else if (errno != ENOENT) {
            return failure_errno(error, "cannot examine %s", paths->items[i]);
        }
    }
    return true;
}

struct fs_hidden *fs_hidden_find(const struct text_list *paths, struct error *error)
{
    scoped(fs_hidden_cleanup) struct fs_hidden *hidden = allocate(1, sizeof *hidden);
    return hide(hidden, paths, error) ? take_pointer(&hidden) : NULL;
}

void fs_hidden_destroy(struct fs_hidden *hidden)
{
    free(hidden->directories.items);
    free(hidden->above.items);
    free(hidden);
}

static void extend_identities(struct fs_identity_list *list, const struct fs_identity_list *more)
{
    for (size_t i = 0; i < more->count; i++)
        *array_append(list->items, list->count) = more->items[i];
}

static bool lies_in_hidden(const struct fs_server *server, const char *path)
{
    struct fs_identity_list above = {0};
    list_ancestors(path, &above);
    bool found = false;
    for (size_t i = 0; i < above.count && !found; i++) {
        struct stat status = {.st_dev = above.items[i].device, .st_ino = above.items[i].inode};
        found = fs_identity_listed(&server->hidden.directories, &status);
    }
    free(above.items);
    return found;
}

static bool open_root(struct fs_tree *tree, const struct fs_share *share, struct error *error)
{
    const char *path = share->host_path;
    struct stat status;
    if (!path)
        return tree->pinned || failure(error, "share %s has no directory", share->name);
    tree->root_fd = open(share->mounted_path ?: path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (tree->root_fd < 0 || fstat(tree->root_fd, &status) < 0)
        return failure_errno(error, "cannot share %s", path);
    tree->device = status.st_dev;
    if (fs_host_is_procfs(tree->root_fd))
        return failure(error, "cannot share %s: it is part of /proc; choose another", path);
    if (fs_identity_listed(&tree->server->hidden.directories, &status) ||
        lies_in_hidden(tree->server, share->mounted_path ?: path))
        return failure(error, "cannot share %s: it holds Cordon's own files; choose another", path);
    return true;
}

static bool add_tree(struct fs_server *server, const struct fs_share *share, struct error *error)
{
    if (fs_host_check_name(share->name) < 0 || fs_trees_find(server, share->name))
        return failure(error, "the share name \"%s\" is malformed or repeated", share->name);
    if (share->mode != FS_SHARE_BRANCH && (share->pinned_path || share->baseline_path))
        return failure(error, "share %s is live, so it has no baseline or pinned tree",
                       share->name);
    struct fs_tree *tree = &server->trees[server->tree_count++];
    *tree = (struct fs_tree){
        .server = server,
        .name = text_copy(share->name),
        .mode = share->mode,
        .root_fd = -1,
        .salt = fs_hash_path(share->name) >> 1,
    };
    tree->rules = path_rules_create(&share->rules, error);
    if (!tree->rules ||
        (share->pinned_path && !(tree->pinned = fs_pinned_open(share->pinned_path, error))) ||
        !open_root(tree, share, error) || !(tree->screen = fs_screen_open(tree, share, error)))
        return false;
    path_rules_locate(tree->rules, tree->root_fd, ".");
    if (!share->baseline_path)
        return true;
    tree->recorder = fs_recorder_create(share->baseline_path, error);
    return tree->recorder != NULL;
}

bool fs_shares_open(struct fs_server *server, const struct fs_server_config *config,
                    struct error *error)
{
    if (config->share_count > FS_SHARE_LIMIT)
        return failure(error, "more than %d shared directories; share one that contains several",
                       FS_SHARE_LIMIT);
    if (config->hidden_before) {
        extend_identities(&server->hidden.directories, &config->hidden_before->directories);
        extend_identities(&server->hidden.above, &config->hidden_before->above);
    }
    if (!hide(&server->hidden, &config->hidden_paths, error))
        return false;
    for (size_t i = 0; i < config->share_count; i++) {
        if (!add_tree(server, &config->shares[i], error))
            return false;
    }
    return true;
}

void fs_shares_close(struct fs_server *server)
{
    for (size_t i = 0; i < server->tree_count; i++) {
        struct fs_tree *tree = &server->trees[i];
        free(tree->name);
        close_fd(&tree->root_fd);
        if (tree->rules)
            path_rules_destroy(tree->rules);
        if (tree->screen)
            fs_screen_close(tree->screen);
        if (tree->pinned)
            fs_pinned_close(tree->pinned);
        if (tree->recorder)
            fs_recorder_destroy(tree->recorder);
        for (size_t slot = 0; slot < FS_REPOSITORY_LIMIT; slot++)
            free(tree->repositories[slot]);
        free(tree->surveys[PATH_RULE_DENY].items);
        free(tree->surveys[PATH_RULE_PROTECT].items);
    }
    free(server->hidden.directories.items);
    free(server->hidden.above.items);
}
