#include "devices/fs/core/repositories.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "vmm/base/path.h"
#include "vmm/shared/paths/spelling.h"

static void report(struct fs_tree *tree, const char *path)
{
    const struct fs_listener *listener = &tree->server->listener;
    listener->repository(listener->context, tree->name, path);
    for (size_t i = 0; i < FS_REPOSITORY_LIMIT; i++) {
        if (text_equal(tree->repositories[i], path))
            return;
    }
    text_replace(&tree->repositories[tree->next_repository++ % FS_REPOSITORY_LIMIT], path);
}

/* In any case, which some filesystems ignore. */
static bool starts_with_name(const char *path, const char *name)
{
    size_t length = strlen(name);
    return strncasecmp(path, name, length) == 0 && (path[length] == '\0' || path[length] == '/');
}

static bool controls_git(const char *in_git_directory)
{
    static const char *const names[] = {"", "hooks", "config", "config.worktree", "commondir"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        if (starts_with_name(in_git_directory, names[i]))
            return true;
    }
    return false;
}

/* `name` points into `path`, at what follows the repository's directory. */
static void consider(struct fs_tree *tree, const char *path, const char *name, const char *config)
{
    int length = (int)(name - path);
    scoped_free char *configuration = text_format("%.*s%s", length, path, config);
    scoped_free char *directory = text_format("%.*s", length > 0 ? length - 1 : 0, path);
    if (!path_rules_forbid_writing(tree->rules, configuration))
        report(tree, directory);
}

/* What makes a bare repository need not be written in one command, nor HEAD last. */
static bool completes_bare(const struct fs_tree *tree, const char *path, const char *name)
{
    if (strcasecmp(name, "HEAD") == 0)
        return text_equal(name, "HEAD") || spelling_is_ignored(tree->root_fd, path);
    if (strcasecmp(name, "objects") != 0 && strcasecmp(name, "commondir") != 0)
        return false;
    scoped_free char *head = text_format("%.*sHEAD", (int)(name - path), path);
    struct stat status;
    return fs_host_status(tree->root_fd, head, &status) == 0;
}

void fs_repositories_note_write(struct fs_tree *tree, const char *path)
{
    if (!tree->server->listener.repository)
        return;
    bool in_git_directory = false;
    for (const char *name = path; *name;) {
        const char *end = strchrnul(name, '/');
        const char *next = end + (*end == '/');
        if (starts_with_name(name, ".git")) {
            in_git_directory = true;
            if (controls_git(next))
                consider(tree, path, name, ".git/config");
        } else if (!in_git_directory && completes_bare(tree, path, name)) {
            /* Git takes any directory with the right entries for a bare repository. */
            consider(tree, path, name, "config");
        }
        name = next;
    }
}

static bool is_in_git_directory(const char *path)
{
    scoped_free char *enclosed = text_format("/%s/", path);
    return strcasestr(enclosed, "/.git/") != NULL;
}

int fs_repositories_check_move(const struct fs_tree *tree, const char *from, const char *to,
                               mode_t mode)
{
    if (!tree->server->listener.repository || !S_ISDIR(mode))
        return 0;
    /* It may hold a bare repository that was never reported. On EXDEV mv copies instead. */
    if (is_in_git_directory(from) && !is_in_git_directory(to))
        return -EXDEV;
    for (size_t i = 0; i < FS_REPOSITORY_LIMIT; i++) {
        const char *known = tree->repositories[i];
        if (known && starts_with_name(known, from) &&
            strlen(known) - strlen(from) + strlen(to) >= PATH_MAX)
            return -ENAMETOOLONG;
    }
    return 0;
}

void fs_repositories_note_move(struct fs_tree *tree, const char *from, const char *to,
                               bool exchanged)
{
    for (size_t i = 0; i < FS_REPOSITORY_LIMIT; i++) {
        char **known = &tree->repositories[i];
        bool forth = *known && path_is_within(*known, from);
        bool back = *known && exchanged && path_is_within(*known, to);
        if (!forth && !back)
            continue;
        char *moved = text_format("%s%s", forth ? to : from, *known + strlen(forth ? from : to));
        free(*known);
        *known = moved;
        if (strlen(moved) < PATH_MAX)
            report(tree, moved);
        else
            free_pointer(known);
    }
}
