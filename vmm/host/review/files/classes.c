#include "vmm/host/review/files/classes.h"

#include <string.h>
#include <strings.h>

#include "vmm/host/project/ignores.h"

/* The length of the start of `path` that ends with a `.git` in any case, or 0. */
static size_t find_git_directory(const char *path)
{
    for (const char *name = path; name; name = strchr(name, '/') ? strchr(name, '/') + 1 : NULL) {
        if (strcspn(name, "/") == strlen(".git") && strncasecmp(name, ".git", strlen(".git")) == 0)
            return name - path + strlen(".git");
    }
    return 0;
}

/* Changes come in order, so most share the directories of the one before. */
struct asker {
    struct ignores *ignores;
    const char *previous;
    size_t ignored_length; /* of its outermost ignored directory, or 0 */
};

static size_t find_ignored_directory(struct asker *asker, const char *path)
{
    size_t shared = 0;
    for (size_t at = 0; asker->previous[at] && asker->previous[at] == path[at]; at++)
        shared = path[at] == '/' ? at + 1 : shared;
    asker->previous = path;
    if (asker->ignored_length && asker->ignored_length < shared)
        return asker->ignored_length;

    for (const char *slash = path + shared; (slash = strchr(slash, '/')); slash++) {
        scoped_free char *directory = text_format("%.*s", (int)(slash - path), path);
        if (ignores_match(asker->ignores, directory, true))
            return asker->ignored_length = slash - path;
    }
    return asker->ignored_length = 0;
}

void classes_assign(struct comparison *comparison, const struct destination *destination)
{
    scoped(ignores_cleanup) struct ignores *ignores =
        destination->path ? ignores_open(destination->path) : NULL;
    struct asker asker = {.ignores = ignores, .previous = ""};
    for (size_t index = 0; index < comparison->count; index++) {
        struct change *change = &comparison->changes[index];
        change->group_length = find_git_directory(change->path);
        change->class = change->group_length ? CHANGE_IN_GIT_DIRECTORY : CHANGE_ORDINARY;
        if (change->group_length || !ignores)
            continue;

        bool is_file =
            version_has_contents(&change->before) || version_has_contents(&change->after);
        change->group_length = find_ignored_directory(&asker, change->path);
        if (!change->group_length && ignores_match(ignores, change->path, !is_file))
            change->group_length = strlen(change->path);
        change->class = change->group_length ? CHANGE_IGNORED : CHANGE_ORDINARY;
    }
}
