#include "vmm/jail/cgroup.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/path.h"
#include "vmm/jail/delegation.h"
#include "vmm/jail/hierarchy.h"
#include "vmm/jail/scope.h"

enum {
    PERIOD_MICROSECONDS = 100000
};

/* The rest of a cgroup's name is the warden's process identifier. */
static const char *prefix_for(enum jail_profile profile)
{
    return profile == JAIL_PROXY ? "cordon-proxy-" : "cordon-vmm-";
}

/* A warden that was killed leaves its cgroup behind. One that is in use cannot be removed. */
static void remove_abandoned(const char *parent)
{
    scoped_text_list struct text_list names = {0};
    struct error ignored;
    files_list(parent, &names, &ignored);
    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        if (!text_starts_with(name, prefix_for(JAIL_MONITOR)) &&
            !text_starts_with(name, prefix_for(JAIL_PROXY)))
            continue;
        pid_t warden = (pid_t)strtol(strrchr(name, '-') + 1, NULL, 10);
        scoped_free char *path = text_format("%s/%s", parent, name);
        if (warden == getpid() || (kill(warden, 0) < 0 && errno == ESRCH))
            rmdir(path);
    }
}

static bool set_number(const struct jail_cgroup *cgroup, const char *name, uint64_t number,
                       const char *suffix)
{
    scoped_free char *value = text_format("%" PRIu64 "%s", number, suffix);
    return hierarchy_write(cgroup->path, name, value);
}

static bool explain_refusal(const struct jail_cgroup *cgroup, struct error *error)
{
    error_set_errno(error, "this host does not let Cordon use the cgroup %s", cgroup->path);
    error_append(error, "; delegate a cgroup as docs/security.md shows");
    return false;
}

static bool make_directory(struct jail_cgroup *cgroup, struct error *error)
{
    const struct jail_limits *limits = &cgroup->limits;
    scoped_free char *period = text_format(" %d", PERIOD_MICROSECONDS);
    if (mkdir(cgroup->path, 0755) == 0)
        cgroup->fd = open(cgroup->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return (cgroup->fd >= 0 &&
            set_number(cgroup, "cpu.max", (uint64_t)limits->cpus * PERIOD_MICROSECONDS, period) &&
            set_number(cgroup, "memory.max", limits->memory, "") &&
            set_number(cgroup, "pids.max", limits->threads, "")) ||
           explain_refusal(cgroup, error);
}

/* Those in its descendants count too. False if the cgroup is not there. */
static bool count_kills(const char *cgroup, uint64_t *count)
{
    static const char key[] = "\noom_kill ";
    scoped_free char *events = hierarchy_read(cgroup, "memory.events");
    const char *found = strstr(events, key);
    *count = found ? strtoull(found + strlen(key), NULL, 10) : 0;
    return found != NULL;
}

bool jail_cgroup_create(struct jail_cgroup *cgroup, const struct jail_plan *plan,
                        struct error *error)
{
    *cgroup = JAIL_NO_CGROUP;
    scoped(delegation_clear) struct delegation delegation;
    bool has_every_limit = delegation_find(&delegation, error);
    if (!delegation.parent)
        return false;
    cgroup->limits = plan->limits;
    cgroup->is_scope = cgroup->awaits_process = delegation.manager != NULL;
    cgroup->path = text_format("%s/%s%d%s", delegation.parent, prefix_for(plan->profile), getpid(),
                               cgroup->is_scope ? ".scope" : "");
    if (cgroup->is_scope) {
        count_kills(delegation.parent, &cgroup->earlier_kills);
        cgroup->manager = scope_connect(delegation.manager, error);
    } else {
        remove_abandoned(delegation.parent);
    }
    if (cgroup->is_scope ? cgroup->manager >= 0 : make_directory(cgroup, error))
        return has_every_limit;
    jail_cgroup_remove(cgroup);
    return false;
}

void jail_cgroup_admit_later(struct jail_cgroup *cgroup)
{
    close_fd(&cgroup->fd);
    cgroup->awaits_process = true;
}

/* The kernel is asked how it went, since systemd passes over a limit that it cannot set. */
static bool start_scope(struct jail_cgroup *cgroup, pid_t process, int lifeline,
                        struct error *error)
{
    scoped_fd int manager = take_fd(&cgroup->manager);
    scoped_free char *slice = path_parent(cgroup->path);
    const struct scope scope = {path_last_name(cgroup->path), path_last_name(slice), process,
                                cgroup->limits};
    if (scope_start(manager, &scope, lifeline, error)) {
        scoped_free char *found = hierarchy_find_process(process);
        if (text_equal(found, cgroup->path) && hierarchy_has_limit(found, "cpu.max") &&
            hierarchy_has_limit(found, "memory.max") && hierarchy_has_limit(found, "pids.max"))
            return true;
        error_set(error, "systemd did not set the limits of %s", scope.name);
    }
    error_append(error, "; see `journalctl%s` for the cause", geteuid() == 0 ? "" : " --user");
    return false;
}

bool jail_cgroup_admit(struct jail_cgroup *cgroup, pid_t process, int lifeline, struct error *error)
{
    if (!cgroup->awaits_process)
        return true;
    cgroup->awaits_process = false;
    if (cgroup->is_scope)
        return start_scope(cgroup, process, lifeline, error);
    return set_number(cgroup, "cgroup.procs", process, "") || explain_refusal(cgroup, error);
}

bool jail_cgroup_ran_out_of_memory(const struct jail_cgroup *cgroup)
{
    uint64_t kills = 0;
    if (!cgroup->path || count_kills(cgroup->path, &kills) || !cgroup->is_scope)
        return kills > 0;
    /* systemd has removed the scope already, which leaves only its slice to go by. */
    scoped_free char *slice = path_parent(cgroup->path);
    return count_kills(slice, &kills) && kills > cgroup->earlier_kills;
}

void jail_cgroup_forget(struct jail_cgroup *cgroup)
{
    close_fd(&cgroup->fd);
    close_fd(&cgroup->manager);
    free_pointer(&cgroup->path);
    *cgroup = JAIL_NO_CGROUP;
}

void jail_cgroup_remove(struct jail_cgroup *cgroup)
{
    if (cgroup->path && !cgroup->is_scope)
        rmdir(cgroup->path);
    jail_cgroup_forget(cgroup);
}
