#include "vmm/host/sandbox/share_rules.h"

#include <stdlib.h>
#include <string.h>

#include "vmm/base/files.h"
#include "vmm/host/project/git_place.h"
#include "vmm/host/project/ignores.h"
#include "vmm/host/project/paths.h"

/* A leading slash means the share's root, so a whole path would silently match nothing. */
static bool check_prefix(const struct text_list *patterns, const char *directory,
                         const char *prefix, struct error *error)
{
    for (size_t index = 0; index < patterns->count; index++) {
        const char *rest = paths_below(patterns->items[index], prefix);
        scoped_free char *literal = rest ? text_format("%s/%s", directory, prefix) : NULL;
        if (rest && rest[0] && !files_exist(literal))
            return failure(error,
                           "bad path pattern \"%s\": patterns start at the shared directory; "
                           "write \"/%s\"",
                           patterns->items[index], rest);
    }
    return true;
}

static bool check_share(const struct path_rule_lists *lists, const char *host_path,
                        const char *guest_path, struct error *error)
{
    const struct text_list *all[] = {&lists->deny, &lists->protect, &lists->unprotect};
    for (size_t index = 0; index < ARRAY_LENGTH(all); index++) {
        if (!check_prefix(all[index], host_path, host_path, error) ||
            (guest_path && !check_prefix(all[index], host_path, guest_path, error)))
            return false;
    }
    return true;
}

bool share_rules_check(const struct specification *specification, struct error *error)
{
    const struct path_rule_lists *lists = &specification->rules;
    scoped(path_rules_cleanup) struct path_rules *rules = path_rules_create(lists, error);
    const struct path_rule_lists revealed = {.deny = specification->reveal};
    scoped(path_rules_cleanup) struct path_rules *grants =
        rules ? path_rules_create(&revealed, error) : NULL;
    if (!grants || (specification->workspace &&
                    !(check_share(lists, specification->workspace, WORKSPACE_PATH, error) &&
                      check_share(&revealed, specification->workspace, WORKSPACE_PATH, error))))
        return false;
    /* A mount's place in the guest, such as /data, could as well be a folder of the workspace. */
    for (size_t index = 0; index < specification->mount_count; index++) {
        if (!check_share(lists, specification->mounts[index].host_path, NULL, error))
            return false;
    }
    return true;
}

static void add_under(struct text_list *paths, const char *folder, const char *name)
{
    if (folder && folder[0] == '/')
        text_list_take(paths, paths_join(folder, name));
}

void share_rules_list_configuration(struct text_list *paths)
{
    add_under(paths, getenv("XDG_CONFIG_HOME"), "cordon");
    add_under(paths, locations_user_home(), ".config/cordon");
    add_under(paths, "/etc", "cordon");
}

bool share_rules_for_reading(const struct specification *specification, const char *directory,
                             struct path_rule_lists *lists, struct error *error)
{
    text_list_extend(&lists->deny, &specification->rules.deny);
    text_list_extend(&lists->protect, &specification->rules.protect);
    text_list_extend(&lists->unprotect, &specification->rules.unprotect);
    return paths_extend_rules(directory, lists, error);
}

static bool shows(const char *host_path, const char *guest_path, const char *path)
{
    const char *rest = paths_below(path, guest_path);
    scoped_free char *file = rest ? paths_join(host_path, rest) : NULL;
    return file && files_exist(file);
}

/* Whether the guest's git finds the host's file where a record in the share `directory` says. */
static bool finds_worktree(const struct specification *specification, const char *directory,
                           const char *record, const char *link)
{
    scoped_free char *joined = paths_join(record, link);
    scoped_free char *path = paths_tidy(joined);
    if (link[0] != '/')
        return shows(directory, directory, path);
    for (size_t index = 0; index < specification->mount_count; index++) {
        const struct mount_specification *mount = &specification->mounts[index];
        if (shows(mount->host_path, mount->guest_path, path))
            return true;
    }
    const char *workspace = specification->workspace;
    return workspace && !specification_has_branch(specification) &&
           (shows(workspace, WORKSPACE_PATH, path) ||
            (!specification->hides_host_path && shows(workspace, workspace, path)));
}

/* `git worktree prune`, and so `git gc`, deletes the index and reflog of one that seems gone. */
static bool protect_unseen_worktrees(const struct specification *specification,
                                     const char *directory, const struct repository_facts *facts,
                                     struct path_rule_lists *lists, struct error *error)
{
    if (facts->worktree_records.count == 0)
        return true;
    scoped(path_rules_cleanup) struct path_rules *rules = path_rules_create(lists, error);
    for (size_t index = 0; rules && index < facts->worktree_records.count; index++) {
        const char *record = facts->worktree_records.items[index];
        const char *link = facts->worktree_links.items[index];
        scoped_free char *file = git_place_resolve(record, link);
        const char *inside = paths_below(file, directory);
        if (!finds_worktree(specification, directory, record, link) ||
            (inside && path_rules_match(rules, PATH_RULE_DENY, inside)))
            paths_cover(directory, record, NULL, &lists->protect);
    }
    return rules;
}

bool share_rules_for_writing(const struct specification *specification, const char *directory,
                             const struct repository_facts *facts, struct path_rule_lists *lists,
                             struct error *error)
{
    if (!share_rules_for_reading(specification, directory, lists, error))
        return false;
    text_list_extend(&lists->protect, &facts->protect);
    /* Configuration that exists is hidden. This keeps the guest from making any. */
    scoped_text_list struct text_list own = {0};
    share_rules_list_configuration(&own);
    text_list_add(&own, "/proc/self/exe");
    for (size_t index = 0; index < own.count; index++)
        paths_cover(directory, own.items[index], NULL, &lists->protect);
    return protect_unseen_worktrees(specification, directory, facts, lists, error);
}

static void warn_of_history(const struct runtime *runtime,
                            const struct specification *specification, const char *directory)
{
    scoped_path_rule_lists struct path_rule_lists lists = {0};
    struct error error; /* starting the sandbox will report it */
    if (specification->rules.deny.count == 0 ||
        !share_rules_for_reading(specification, directory, &lists, &error))
        return;
    scoped(path_rules_cleanup) struct path_rules *rules = path_rules_create(&lists, &error);
    scoped_text_list struct text_list found = {0};
    if (rules)
        repository_find_denied(directory, rules, &found);
    if (found.count == 0)
        return;
    scoped_free char *path = text_printable(found.items[0], strlen(found.items[0]), false);
    runtime_notify(runtime,
                   "warning: git's history or index in %s holds the denied file %s%s, which the "
                   "sandbox can read from there; add --deny-path .git to prevent that",
                   directory, path, found.count > 1 ? " and others" : "");
}

/* Where git in the guest will look for the host's directory `outside`. */
static char *expected_place(const struct repository_facts *facts, const char *outside)
{
    scoped_free char *named = paths_join(WORKSPACE_PATH, facts->pointer);
    scoped_free char *place = paths_tidy(named);
    const char *inner = paths_below(facts->git_directory, outside);
    if (!inner || strlen(inner) + 1 >= strlen(place))
        return text_copy(outside);
    place[strlen(place) - strlen(inner) - (inner[0] != '\0')] = '\0';
    return take_pointer(&place);
}

static bool is_mounted(const struct specification *specification, const char *guest_path)
{
    for (size_t index = 0; index < specification->mount_count; index++) {
        if (paths_below(guest_path, specification->mounts[index].guest_path))
            return true;
    }
    return false;
}

static void warn_of_outside(const struct runtime *runtime,
                            const struct specification *specification)
{
    /* Spares an ordinary repository, and a directory with none, a second inspection. */
    scoped_free char *own = paths_join(specification->workspace, ".git");
    scoped_free char *target = files_resolve(own);
    scoped_repository_facts struct repository_facts facts = {0};
    struct error error; /* starting the sandbox will report it */
    if (!target || (text_equal(own, target) && repository_is_git_directory(own)) ||
        !repository_inspect(specification->workspace, &facts, &error))
        return;
    scoped_free char *flags = text_copy("");
    for (size_t index = 0; index < facts.outside.count; index++) {
        scoped_free char *place = expected_place(&facts, facts.outside.items[index]);
        scoped_free char *mount = text_format("%s:%s", facts.outside.items[index], place);
        scoped_free char *quoted = text_shell_quote(mount);
        if (!is_mounted(specification, place))
            text_append(&flags, " --mount %s", quoted);
    }
    scoped_free char *printable = text_printable(flags, strlen(flags), false);
    if (flags[0])
        runtime_notify(runtime,
                       "warning: the workspace's git directory lies outside it, so git will fail "
                       "there; add%s%s (and :rw after the mount, to commit)",
                       facts.names_work_tree ? " -e GIT_WORK_TREE=" WORKSPACE_PATH : "", printable);
}

static void explain_subdirectory(const struct runtime *runtime, const char *workspace)
{
    scoped_free char *top = git_place_enclosing(workspace);
    scoped_free char *home = files_resolve(locations_user_home() ?: "/");
    if (!top || text_equal(top, workspace) || text_equal(top, home))
        return;
    scoped(ignores_cleanup) struct ignores *ignores = ignores_open(workspace);
    if (!ignores_is_in_repository(ignores))
        return;
    scoped_free char *place = paths_join(WORKSPACE_PATH, paths_below(workspace, top));
    scoped_free char *quoted_top = text_shell_quote(top);
    scoped_free char *quoted_place = text_shell_quote(place);
    scoped_free char *flags = text_format("--workspace %s --workdir %s", quoted_top, quoted_place);
    scoped_free char *printable = text_printable(flags, strlen(flags), false);
    runtime_notify(runtime,
                   "git will find no repository in the sandbox, as the workspace is only a "
                   "subdirectory of one; to share all of it, use %s",
                   printable);
}

void share_rules_warn(const struct runtime *runtime, const struct specification *specification)
{
    if (specification->workspace) {
        warn_of_history(runtime, specification, specification->workspace);
        explain_subdirectory(runtime, specification->workspace);
        /* A branch has a repository of its own. */
        if (!specification_has_branch(specification))
            warn_of_outside(runtime, specification);
    }
    for (size_t index = 0; index < specification->mount_count; index++)
        warn_of_history(runtime, specification, specification->mounts[index].host_path);
}
