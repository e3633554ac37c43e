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

#define HIERARCHY "/sys/fs/cgroup"
#define NAME_PREFIX "cordon-vmm-" /* and the warden's process identifier */
#define REMEDY                                                                                     \
    "; run Cordon under `systemd-run --user --scope`, with Delegate=cpu memory pids set for "      \
    "user@.service"

enum {
    PERIOD_MICROSECONDS = 100000
};

/* Allocated. Empty if it cannot be read. */
static char *read_setting(const char *directory, const char *name)
{
    scoped_free char *path = text_format("%s/%s", directory, name);
    scoped_writer struct wire_writer contents = {0};
    struct error absent;
    return text_copy(files_read(path, 16384, &contents, &absent) ? (char *)contents.data : "");
}

static char *find_own(const char *process)
{
    scoped_free char *lines = read_setting(process, "cgroup");
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        /* A cgroup outside our cgroup namespace starts with dots. */
        if (text_starts_with(line, "0::/") && !text_starts_with(line, "0::/.."))
            return text_format(HIERARCHY "%s", text_equal(line, "0::/") ? "" : line + 3);
    }
    return NULL;
}

static bool is_delegated(const char *directory)
{
    scoped_free char *controllers = read_setting(directory, "cgroup.subtree_control");
    int found = 0;
    for (char *rest = controllers, *name; (name = strsep(&rest, " \n"));)
        found += text_equal(name, "cpu") || text_equal(name, "memory") || text_equal(name, "pids");
    scoped_free char *members = text_format("%s/cgroup.procs", directory);
    return found == 3 && access(directory, W_OK) == 0 && access(members, W_OK) == 0;
}

static bool has_limit(const char *directory, const char *name)
{
    scoped_free char *value = read_setting(directory, name);
    return value[0] && !text_starts_with(value, "max");
}

/* Cuts `directory` back to the parent. A monitor must not escape limits that its caller is under.
 */
static bool find_parent(char *directory, struct error *error)
{
    while (!is_delegated(directory)) {
        if (text_equal(directory, HIERARCHY))
            return failure(error, "no cgroup v2 with the cpu, memory and pids controllers is "
                                  "delegated to this process" REMEDY);
        if (has_limit(directory, "memory.max") || has_limit(directory, "cpu.max"))
            return failure(
                error,
                "monitors stay within the limits of %s, which delegates nothing; run "
                "Cordon in a child of it, and enable cpu, memory and pids for its children",
                directory);
        *strrchr(directory, '/') = '\0';
    }
    return true;
}

/* A warden that was killed leaves its cgroup behind. One that is in use cannot be removed. */
static void remove_abandoned(const char *parent)
{
    scoped_text_list struct text_list names = {0};
    struct error ignored;
    files_list(parent, &names, &ignored);
    for (size_t index = 0; index < names.count; index++) {
        if (!text_starts_with(names.items[index], NAME_PREFIX))
            continue;
        pid_t warden = (pid_t)strtol(names.items[index] + strlen(NAME_PREFIX), NULL, 10);
        scoped_free char *path = text_format("%s/%s", parent, names.items[index]);
        if (warden == getpid() || (kill(warden, 0) < 0 && errno == ESRCH))
            rmdir(path);
    }
}

static bool set_limit(const struct jail_cgroup *cgroup, const char *name, uint64_t limit,
                      const char *suffix)
{
    scoped_free char *value = text_format("%" PRIu64 "%s", limit, suffix);
    scoped_fd int fd = openat(cgroup->fd, name, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write(fd, value, strlen(value)) >= 0;
}

bool jail_cgroup_create(struct jail_cgroup *cgroup, const struct jail_limits *limits,
                        struct error *error)
{
    *cgroup = (struct jail_cgroup){.fd = -1};
    scoped_free char *parent = find_own("/proc/self");
    if (!parent || !files_exist(HIERARCHY "/cgroup.controllers"))
        return failure(error, "this host does not use cgroup v2; boot it with "
                              "systemd.unified_cgroup_hierarchy=1");
    if (!find_parent(parent, error))
        return false;
    remove_abandoned(parent);
    cgroup->path = text_format("%s/" NAME_PREFIX "%d", parent, getpid());
    if (mkdir(cgroup->path, 0755) < 0) {
        jail_cgroup_explain_refusal(cgroup, error);
        jail_cgroup_forget(cgroup);
        return false;
    }
    scoped_free char *period = text_format(" %d", PERIOD_MICROSECONDS);
    cgroup->fd = open(cgroup->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (cgroup->fd >= 0 &&
        set_limit(cgroup, "cpu.max", (uint64_t)limits->cpus * PERIOD_MICROSECONDS, period) &&
        set_limit(cgroup, "memory.max", limits->memory, "") &&
        set_limit(cgroup, "pids.max", limits->threads, ""))
        return true;
    jail_cgroup_explain_refusal(cgroup, error);
    jail_cgroup_remove(cgroup);
    return false;
}

bool jail_cgroup_join(struct jail_cgroup *cgroup, pid_t warden, uint32_t threads,
                      struct error *error)
{
    *cgroup = (struct jail_cgroup){.fd = -1};
    if (warden <= 0)
        return failure(error, "the monitor runs on another machine; use --accel kvm");
    scoped_free char *process = text_format("/proc/%d", warden);
    scoped_free char *parent = find_own(process);
    for (; cgroup->fd < 0; *strrchr(parent, '/') = '\0') {
        free_pointer(&cgroup->path);
        if (!parent || !text_starts_with(parent, HIERARCHY))
            return failure(error, "the monitor has no cgroup" REMEDY);
        cgroup->path = text_format("%s/" NAME_PREFIX "%d", parent, warden);
        cgroup->fd = open(cgroup->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    }
    /* A monitor alone is allowed far fewer, so a higher limit was raised for an earlier proxy. */
    scoped_free char *setting = read_setting(cgroup->path, "pids.max");
    uint64_t limit = strtoull(setting, NULL, 10);
    if (limit > threads || set_limit(cgroup, "pids.max", limit + threads, ""))
        return true;
    jail_cgroup_explain_refusal(cgroup, error);
    jail_cgroup_forget(cgroup);
    return false;
}

void jail_cgroup_explain_refusal(const struct jail_cgroup *cgroup, struct error *error)
{
    error_set_errno(error, "this host does not let Cordon use the cgroup %s", cgroup->path);
    error_append(error, REMEDY);
}

bool jail_cgroup_ran_out_of_memory(const struct jail_cgroup *cgroup)
{
    scoped_free char *events = cgroup->path ? read_setting(cgroup->path, "memory.events") : NULL;
    return events && strstr(events, "\noom_kill ") && !strstr(events, "\noom_kill 0\n");
}

void jail_cgroup_forget(struct jail_cgroup *cgroup)
{
    close_fd(&cgroup->fd);
    free_pointer(&cgroup->path);
}

void jail_cgroup_remove(struct jail_cgroup *cgroup)
{
    if (cgroup->path)
        rmdir(cgroup->path);
    jail_cgroup_forget(cgroup);
}
