#include "vmm/jail/delegation.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/path.h"
#include "vmm/jail/hierarchy.h"

#define USER_SLICE HIERARCHY "/user.slice/user-"
#define USER_MANAGER "/user@"

static bool is_unit(const char *cgroup)
{
    const char *suffix = strrchr(path_last_name(cgroup), '.');
    return text_equal(suffix, ".service") || text_equal(suffix, ".scope") ||
           text_equal(suffix, ".slice");
}

static bool is_limited(const char *cgroup)
{
    return hierarchy_has_limit(cgroup, "memory.max") ||
           hierarchy_has_limit(cgroup, "memory.high") || hierarchy_has_limit(cgroup, "cpu.max");
}

static bool has_systemd(void)
{
    return files_exist("/run/systemd/system");
}

/* systemd marks what it delegates from version 251, and has always given it to the unit's user. */
static bool is_handed_over(const char *cgroup)
{
    char mark;
    struct stat status;
    if (text_starts_with(strrchr(cgroup, '/'), USER_MANAGER))
        return false;
    return (getxattr(cgroup, "user.delegate", &mark, 1) == 1 && mark == '1') ||
           (geteuid() != 0 && !strstr(cgroup, USER_MANAGER) && stat(cgroup, &status) == 0 &&
            status.st_uid == geteuid());
}

/* Enabling the controllers is left to whoever got the cgroup, and fails if a process is in it. */
static bool can_hold_jails(const char *cgroup, const char *own)
{
    scoped_free char *members = text_format("%s/cgroup.procs", cgroup);
    if (access(cgroup, W_OK) < 0 || access(members, W_OK) < 0)
        return false;
    bool enabled = hierarchy_lists_controllers(cgroup, "cgroup.subtree_control");
    if (is_handed_over(cgroup))
        return enabled || hierarchy_write(cgroup, "cgroup.subtree_control", "+cpu +memory +pids");
    /* The top belongs to systemd, or else to the few who run in it or just below it. */
    return enabled && text_equal(cgroup, HIERARCHY) && !has_systemd() &&
           path_depth(own) <= path_depth(HIERARCHY) + 1;
}

static char *find_delegated(const char *own)
{
    scoped_free char *cgroup = text_copy(own);
    while (!can_hold_jails(cgroup, own)) {
        if (text_equal(cgroup, HIERARCHY) || is_unit(cgroup) || is_limited(cgroup))
            return NULL;
        *strrchr(cgroup, '/') = '\0';
    }
    return take_pointer(&cgroup);
}

static bool check_unlimited(const char *own, const char *slice, const char *kept,
                            struct error *error)
{
    scoped_free char *cgroup = text_copy(own);
    for (; strlen(cgroup) > strlen(slice); *strrchr(cgroup, '/') = '\0') {
        if (!text_equal(cgroup, kept) && is_limited(cgroup))
            return failure(error,
                           "all sandboxes share the limits of %s, which they must not leave; set "
                           "those on cordon.slice instead, or set Delegate=yes and "
                           "DelegateSubgroup=main in the service that runs Cordon",
                           path_last_name(cgroup));
    }
    return true;
}

/* A login's scope is root's, so only systemd can move a process out. It stays in the same slice. */
static bool find_manager(const char *own, struct delegation *delegation, struct error *error)
{
    unsigned long user = strtoul(own + strlen(USER_SLICE), NULL, 10);
    scoped_free char *slice = text_format(USER_SLICE "%lu.slice", user);
    if (geteuid() == 0) {
        if (!check_unlimited(own, slice, NULL, error))
            return false;
        *delegation = (struct delegation){take_pointer(&slice), text_copy("/run/systemd/private")};
        return true;
    }
    if (geteuid() != user)
        return failure(error, "Cordon runs in the login of another user; log in as this one, "
                              "rather than using su or sudo");
    scoped_free char *service = text_format("%s" USER_MANAGER "%lu.service", slice, user);
    if (!check_unlimited(own, slice, service, error))
        return false;
    *delegation = (struct delegation){text_format("%s/cordon.slice", service),
                                      text_format("/run/user/%lu/systemd/private", user)};
    return !files_exist(service) || hierarchy_lists_controllers(service, "cgroup.controllers") ||
           failure(error, "your systemd cannot limit all of CPU, memory and threads; set "
                          "Delegate=cpu memory pids with `sudo systemctl edit user@.service`, "
                          "and restart the machine");
}

bool delegation_find(struct delegation *delegation, struct error *error)
{
    *delegation = (struct delegation){0};
    scoped_free char *own = hierarchy_find_process(getpid());
    if (!own || !files_exist(HIERARCHY "/cgroup.controllers"))
        return failure(error, "this host does not use cgroup v2; boot it with "
                              "systemd.unified_cgroup_hierarchy=1");
    delegation->parent = find_delegated(own);
    if (delegation->parent)
        return true;
    if (!has_systemd())
        return failure(error, "no cgroup is delegated to this process; limit the container as a "
                              "whole, or delegate a cgroup as docs/security.md shows");
    if (text_starts_with(own, USER_SLICE))
        return find_manager(own, delegation, error);
    return failure(error,
                   "Cordon runs in %s, where systemd has delegated no cgroup to it; set "
                   "Delegate=yes and DelegateSubgroup=main in that service, or for a login "
                   "install and enable pam_systemd",
                   text_equal(own, HIERARCHY) ? "the top cgroup" : path_last_name(own));
}

void delegation_clear(struct delegation *delegation)
{
    free_pointer(&delegation->parent);
    free_pointer(&delegation->manager);
}
