/*
 * Which directories a client may have as its workspace. A pool's path rules start at the
 * workspace's top, and no cordon.yaml below that is read. So a client that could name a folder
 * above or below a project would shed the rules that were written for it.
 */
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "vmm/base/files.h"
#include "vmm/host/pool/pool_state.h"

static bool is_project(const char *directory)
{
    scoped_free char *policy = text_format("%s/" POLICY_PROJECT_NAME, directory);
    scoped_free char *git = text_format("%s/.git", directory);
    return files_exist(policy) || files_exist(git);
}

static bool may_hold_projects(const char *directory)
{
    scoped_text_list struct text_list names = {0};
    struct error unreadable;
    bool found = !files_list(directory, &names, &unreadable);
    for (size_t index = 0; !found && index < names.count; index++) {
        scoped_free char *path = text_format("%s/%s", directory, names.items[index]);
        found = is_project(path);
    }
    return found;
}

static bool is_root(struct pools *pools, const char *directory)
{
    lock_for_scope(&pools->mutex);
    return text_list_contains(&pools->workspace_roots, directory);
}

/* Of any pool, since a snapshot can carry a sandbox from one workspace to another. */
static bool may_have_path_rules(struct pools *pools)
{
    lock_for_scope(&pools->mutex);
    for (size_t index = 0; index < pools->count; index++) {
        scoped_plan struct plan plan = PLAN_EMPTY;
        const struct path_rule_lists *rules = &plan.model.specification.rules;
        uint64_t fingerprint;
        struct error unreadable;
        if (!pool_resolve(pools->current[index], &plan, &fingerprint, &unreadable) ||
            rules->deny.count + rules->protect.count > 0)
            return true;
    }
    return false;
}

/* Returns why not, or NULL. `canonical` is NULL for a path that leads nowhere. */
static const char *find_objection(struct pools *pools, const char *canonical)
{
    scoped_free char *copy = text_copy(canonical);
    const char *parent = dirname(copy);
    bool listed = canonical && is_root(pools, canonical);
    struct stat status;
    /* One answer for all of these, so that a client learns nothing of what exists elsewhere. */
    if (!canonical || !(listed || is_root(pools, parent)) || stat(canonical, &status) < 0 ||
        !S_ISDIR(status.st_mode))
        return "is not one of the service's workspace_roots, or a directory directly inside one; "
               "give the absolute path of one that is";
    if (!listed && is_project(parent))
        return "is part of a project, whose path rules would not hold there; give the project's "
               "top";
    if (is_project(canonical))
        return NULL;
    if (may_hold_projects(canonical))
        return "holds projects, whose path rules would not hold there; give one of them";
    return may_have_path_rules(pools) ? "has no .git or " POLICY_PROJECT_NAME
                                        ", so it may not be where the service's "
                                        "path rules are meant to start; give a project's top, or "
                                        "add an empty " POLICY_PROJECT_NAME
                                      : NULL;
}

char *pools_resolve_workspace(struct pools *pools, const char *path, struct error *error)
{
    scoped_free char *canonical = path[0] == '/' ? realpath(path, NULL) : NULL;
    const char *objection = find_objection(pools, canonical);
    if (!objection)
        return take_pointer(&canonical);
    scoped_free char *printable = text_printable(path, strnlen(path, 256), false);
    error_set(error, "the workspace %s %s", printable, objection);
    error->code = EACCES;
    return NULL;
}
