#include "vmm/host/grants/mount_links.h"

#include <unistd.h>

#include "vmm/base/path.h"
#include "vmm/host/project/paths.h"

static bool check_within(const char *path, const char *root, struct error *error)
{
    scoped_text_list struct text_list links = {0};
    scoped_free char *target = paths_follow(path, root, &links);
    if (links.count == 0 || paths_below(target, root))
        return true;
    scoped_free char *link = path_printable(links.items[0]);
    scoped_free char *place = path_printable(target);
    return failure(error,
                   "the mount leads to %s by the symbolic link %s, which a sandbox could have "
                   "made; if you mean to share that directory, name it by its own path",
                   place, link);
}

static bool check(const char *named, const struct specification *settled, struct error *error)
{
    scoped_free char *current = getcwd(NULL, 0);
    scoped_free char *path = paths_join(current ?: "", named);
    for (size_t index = 0; index < settled->mount_count; index++) {
        const struct mount_specification *mount = &settled->mounts[index];
        if (mount->writable && !check_within(path, mount->host_path, error))
            return false;
    }
    return !settled->project || check_within(path, settled->project, error);
}

bool mount_links_check(const struct policy *flags, const struct specification *settled,
                       struct error *error)
{
    for (size_t index = 0; flags && index < flags->count; index++) {
        const struct policy_rule *rule = &flags->rules[index];
        if (rule->key == POLICY_MOUNT && !check(rule->text, settled, error))
            return false;
    }
    /* Trust in a project's file covers where its mounts lead. */
    policy_each (rule, &settled->effective) {
        if (rule->key == POLICY_MOUNT && rule->layer != POLICY_PROJECT &&
            !check(rule->text, settled, error))
            return false;
    }
    return true;
}
