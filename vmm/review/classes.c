#include "vmm/review/classes.h"

#include <git2.h>
#include <git2/sys/repository.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/review/library.h"

/* The rules for a directory and what is below it: the workspace, or a repository inside it. */
struct scope {
    git_repository *repository; /* NULL: ignore nothing */
    git_index *index;           /* NULL: nothing is tracked */
    char *prefix;               /* the directory's path in the repository, with its slash */
    size_t skipped;             /* how much of a workspace path names the directory */
};

struct range {
    struct change *first, *end;
};

static void scope_close(struct scope *scope)
{
    git_index_free(scope->index);
    git_repository_free(scope->repository);
    free(scope->prefix);
    *scope = (struct scope){.skipped = scope->skipped};
}

/* `path` is in the repository, and ends with a slash if it is a directory. */
static bool is_tracked(const struct scope *scope, const char *path)
{
    if (!scope->index)
        return false;
    if (!*path_last_name(path))
        return git_index_find_prefix(NULL, scope->index, path) == 0;
    return git_index_find(NULL, scope->index, path) == 0;
}

static bool matches_rules(const struct scope *scope, const char *path)
{
    int ignored = 0;
    return scope->repository &&
           git_ignore_path_is_ignored(&ignored, scope->repository, path) == 0 && ignored;
}

/* Borrows libgit2's reading of .gitignore files for a directory that is in no repository. */
static void open_plain(struct scope *scope, const char *directory)
{
    scope_close(scope);
    scoped_git(git_config) *config = NULL;
    if (git_repository_new(&scope->repository) < 0 || git_config_open_default(&config) < 0 ||
        git_repository_set_config(scope->repository, config) < 0 ||
        git_repository_set_workdir(scope->repository, directory, false) < 0)
        scope_close(scope);
}

static void scope_open(struct scope *scope, const char *directory)
{
    int result = git_repository_open_ext(&scope->repository, directory, 0, NULL);
    const char *top = result == 0 ? git_repository_workdir(scope->repository) : NULL;
    scoped_free char *inside = text_format("%s/", directory);
    if (result < 0 && result != GIT_ENOTFOUND)
        return;
    if (!top || !text_starts_with(inside, top)) {
        open_plain(scope, directory);
        return;
    }
    scope->prefix = text_copy(inside + strlen(top));
    if (git_repository_index(&scope->index, scope->repository) < 0)
        scope_close(scope);
    /* A project in a directory that some outer repository ignores is no part of that one. */
    else if (*scope->prefix && matches_rules(scope, scope->prefix) &&
             !is_tracked(scope, scope->prefix))
        open_plain(scope, directory);
}

static void mark(struct range range, enum change_class class, size_t group_length)
{
    for (struct change *change = range.first; change < range.end; change++) {
        change->class = class;
        change->group_length = group_length;
    }
}

static bool holds_repository(const struct destination *destination, const char *directory)
{
    scoped_free char *path = path_join(directory, ".git");
    struct version found;
    struct error ignored;
    return version_observe(&found, destination->root, path, &ignored) && found.mode;
}

static void assign_below(const struct destination *destination, const struct scope *scope,
                         struct range range, size_t start, size_t ignored_length);

/*
 * Every change in `range` is at or below `path`. As in git, what is in an ignored directory is
 * ignored whatever the rules say of it, unless it is tracked.
 */
static void assign_at(const struct destination *destination, const struct scope *scope,
                      struct range range, const char *path, size_t ignored_length)
{
    size_t length = strlen(path);
    if (strcasecmp(path_last_name(path), ".git") == 0) {
        mark(range, CHANGE_IN_GIT_DIRECTORY, length);
        return;
    }
    scoped_free char *as_file = text_format("%s%s", scope->prefix ?: "", path + scope->skipped);
    scoped_free char *as_directory = text_format("%s/", as_file);
    struct change *own = range.first->path[length] == '\0' ? range.first++ : NULL;
    if (own) {
        bool file = version_has_contents(&own->before) || version_has_contents(&own->after);
        if ((ignored_length || matches_rules(scope, file ? as_file : as_directory)) &&
            !is_tracked(scope, as_file) && !is_tracked(scope, as_directory))
            mark((struct range){own, own + 1}, CHANGE_IGNORED, ignored_length ?: length);
    }
    if (range.first == range.end)
        return;
    if (!ignored_length && matches_rules(scope, as_directory))
        ignored_length = length;
    if (!holds_repository(destination, path) || (ignored_length && !is_tracked(scope, as_file))) {
        assign_below(destination, scope, range, length + 1, ignored_length);
        return;
    }
    scoped(scope_close) struct scope nested = {.skipped = length + 1};
    scoped_free char *directory = path_join(destination->path, path);
    scope_open(&nested, directory);
    assign_below(destination, &nested, range, length + 1, 0);
}

/* Divides the changes by the name that begins at `start` in their paths. */
static void assign_below(const struct destination *destination, const struct scope *scope,
                         struct range range, size_t start, size_t ignored_length)
{
    while (range.first < range.end) {
        scoped_free char *path = text_copy(range.first->path);
        *strchrnul(path + start, '/') = '\0';
        struct range part = {range.first, range.first};
        while (part.end < range.end && path_is_within(part.end->path, path))
            part.end++;
        assign_at(destination, scope, part, path, ignored_length);
        range.first = part.end;
    }
}

void classes_assign(struct comparison *comparison, const struct destination *destination)
{
    if (comparison->count == 0)
        return;
    scoped(scope_close) struct scope scope = {0};
    scope_open(&scope, destination->path);
    struct range all = {comparison->changes, comparison->changes + comparison->count};
    assign_below(destination, &scope, all, 0, 0);
}
