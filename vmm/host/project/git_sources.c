#include "vmm/host/project/git_sources.h"

#include "vmm/host/project/paths.h"
#include "vmm/host/project/repository.h"
#include "vmm/shared/packs/git_config.h"
#include "vmm/shared/paths/host.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ALTERNATE_LIMIT = 32
};

void git_sources_add(struct git_sources *sources, int fd, enum git_source_role role,
                     const char *alias)
{
    *array_append(sources->items, sources->count) = (struct git_source){fd, role, text_copy(alias)};
}

void git_sources_clear(struct git_sources *sources)
{
    for (size_t index = 0; index < sources->count; index++) {
        close(sources->items[index].fd);
        free(sources->items[index].alias);
    }
    free_pointer(&sources->items);
    sources->count = 0;
}

/* A workspace may itself lie in a hidden directory, as the service's do. */
static bool is_hidden(const struct pin_request *request, const char *path)
{
    for (size_t index = 0; request->hidden_paths && index < request->hidden_paths->count; index++) {
        scoped_free char *hidden = paths_follow(request->hidden_paths->items[index], NULL, NULL);
        if (paths_below(path, hidden) &&
            !(paths_below(request->directory, hidden) && paths_below(path, request->directory)))
            return true;
    }
    return false;
}

/* What is denied in the workspace's own repository is not to be had through another work tree. */
static char *alias_of(const char *workspace, const char *path)
{
    scoped_git_place struct git_place top = {0};
    const char *rest = paths_below(path, workspace);
    if (rest || !git_place_find(workspace, &top))
        return text_copy(rest);
    rest = paths_below(path, top.common);
    return rest ? text_format(".git%s%s", *rest ? "/" : "", rest) : NULL;
}

static bool add_directory(struct git_sources *sources, const struct pinner *pinner,
                          const char *path, enum git_source_role role)
{
    const struct pin_request *request = pinner->request;
    scoped_free char *alias = alias_of(request->directory, path);
    if (is_hidden(request, path) ||
        (alias && path_rules_match(request->rules, PATH_RULE_DENY, alias)))
        return false;
    /* A link that has appeared since the path was resolved is not followed. */
    scoped_fd int root = open("/", O_PATH | O_CLOEXEC);
    int fd = fs_host_open(root, path + 1, O_RDONLY | O_DIRECTORY);
    if (fd >= 0)
        git_sources_add(sources, fd, role, alias);
    return fd >= 0;
}

bool git_sources_open(struct git_sources *sources, const struct pinner *pinner,
                      const struct git_place *place)
{
    if (text_equal(place->own, place->common))
        return add_directory(sources, pinner, place->own, GIT_SOURCE_WHOLE);
    return add_directory(sources, pinner, place->own, GIT_SOURCE_OWN) &&
           add_directory(sources, pinner, place->common, GIT_SOURCE_COMMON);
}

static bool may_lead_out(const char *workspace, const char *list)
{
    scoped_free char *real = paths_follow(list, NULL, NULL);
    const char *inside = paths_below(list, workspace);
    return text_equal(real, list) && (!inside || repository_always_protects(inside));
}

void git_sources_add_alternates(struct git_sources *sources, const struct pinner *pinner,
                                const struct git_place *place)
{
    const char *workspace = pinner->request->directory;
    scoped_text_list struct text_list found = {0};
    text_list_take(&found, paths_join(place->common, "objects"));
    for (size_t index = 0; index < found.count; index++) {
        scoped_free char *list = paths_join(found.items[index], "info/alternates");
        scoped_free char *text = git_config_load(list);
        char *rest = text;
        for (int lines = 0; rest && lines < ALTERNATE_LIMIT && found.count <= ALTERNATE_LIMIT;
             lines++) {
            const char *line = strsep(&rest, "\n");
            if (!*line || *line == '#')
                continue;
            scoped_free char *path = git_place_resolve(found.items[index], line);
            if (!text_list_contains(&found, path) &&
                (paths_below(path, workspace) || may_lead_out(workspace, list)) &&
                add_directory(sources, pinner, path, GIT_SOURCE_WHOLE))
                text_list_add(&found, path);
        }
    }
}
