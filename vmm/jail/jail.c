#include "vmm/jail/jail.h"

#include <errno.h>
#include <linux/capability.h>
#include <linux/sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/process.h"
#include "vmm/jail/broker.h"
#include "vmm/jail/landlock.h"
#include "vmm/jail/namespaces.h"
#include "vmm/jail/restraints.h"
#include "vmm/jail/seccomp.h"
#include "vmm/jail/weakness.h"

/* How an attempt went. A layer can turn out to be missing only once it is tried. */
struct outcome {
    bool confined;
    bool worth_repeating;
    enum jail_layer missing; /* JAIL_LAYER_COUNT: the failure is not the lack of a layer */
    struct error error;
};

static bool drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capset, &header, none) == 0;
}

/* Only a holder of CAP_SETPCAP can empty the bounding set, and only exec consults it. */
static bool drop_privileges(struct error *error)
{
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;)
        capability++;
    return (drop_capabilities() && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
            prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) == 0) ||
           failure_errno(error, "cannot drop privileges");
}

static bool confine(const struct jail_report *report, const struct jail_plan *plan,
                    struct jail_owner owner, struct outcome *outcome)
{
    struct error *error = &outcome->error;
    bool placed = jail_report_has(report, JAIL_NAMESPACES);
    bool refused = false;
    if (placed && !jail_namespaces_enter(plan, owner, &refused, error)) {
        outcome->missing = refused ? JAIL_NAMESPACES : JAIL_LAYER_COUNT;
        return false;
    }
    enum jail_profile filter =
        plan->profile == JAIL_MONITOR && !placed ? JAIL_UNPLACED_MONITOR : plan->profile;
    return drop_privileges(error) &&
           (!jail_report_has(report, JAIL_LANDLOCK) || jail_landlock_apply(plan, placed, error)) &&
           (!jail_report_has(report, JAIL_SECCOMP) || jail_seccomp_apply(filter, error));
}

/* A warden that died before we asked to die with it never answers. */
static void become_prisoner(const struct jail *jail, const struct jail_plan *plan,
                            struct jail_owner owner)
{
    struct outcome outcome = {.missing = JAIL_LAYER_COUNT};
    outcome.confined = jail_restrain(plan, jail->channel, &outcome.error) &&
                       confine(&jail->report, plan, owner, &outcome);
    char release;
    if (send(jail->channel, &outcome, sizeof outcome, MSG_NOSIGNAL) < 0 || !outcome.confined ||
        recv(jail->channel, &release, sizeof release, 0) <= 0)
        _exit(1);
}

/* Joining a cgroup afterwards waits for a grace period. */
static pid_t split(uint64_t flags, int cgroup)
{
    if (cgroup < 0)
        return (pid_t)syscall(SYS_clone, flags | SIGCHLD, NULL, NULL, NULL, NULL);
    struct clone_args arguments = {
        .flags = flags | CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = cgroup};
    return (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
}

static bool can_split_into(int cgroup)
{
    pid_t child = split(0, cgroup);
    if (child == 0)
        _exit(0);
    return child > 0 && process_wait(child) == 0;
}

/*
 * Some containers refuse clone3. And Linux may kill the child at once if cgroup.kill was ever used
 * on the parent's cgroup, because it compares that one's count of such kills with the new one's.
 */
static bool blame_cgroup(struct jail *jail, struct outcome *outcome)
{
    outcome->worth_repeating = jail->cgroup.fd >= 0 && !can_split_into(jail->cgroup.fd);
    if (outcome->worth_repeating)
        jail_cgroup_admit_later(&jail->cgroup);
    return outcome->worth_repeating;
}

/* A passing shortage is no reason to do without a layer. */
static void blame_split(struct jail *jail, struct outcome *outcome)
{
    int cause = errno;
    error_set_errno(&outcome->error, "cannot start the jailed process");
    if (cause == EAGAIN || cause == ENOMEM || blame_cgroup(jail, outcome))
        return;
    if (jail_report_has(&jail->report, JAIL_NAMESPACES)) {
        outcome->missing = JAIL_NAMESPACES;
        errno = cause;
        jail_namespaces_explain_refusal("create a user namespace", &outcome->error);
    }
}

/* Returns in both processes if it succeeds. */
static bool attempt(struct jail *jail, const struct jail_plan *plan, struct outcome *outcome)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return failure_errno(&outcome->error, "cannot create a socket");
    scoped_fd int outer = ends[0];
    scoped_fd int inner = ends[1];
    const struct jail_owner owner = {geteuid(), getegid()};
    bool placed = jail_report_has(&jail->report, JAIL_NAMESPACES);
    jail->prisoner = split(placed ? jail_namespaces_flags(plan->profile) : 0, jail->cgroup.fd);
    if (jail->prisoner < 0) {
        blame_split(jail, outcome);
        return false;
    }
    if (jail->prisoner == 0) {
        close_fd(&outer);
        jail_cgroup_forget(&jail->cgroup);
        jail->channel = take_fd(&inner);
        become_prisoner(jail, plan, owner);
        return true;
    }
    close_fd(&inner);
    /* It has read nothing untrusted yet, so it can be believed. */
    if (recv(outer, outcome, sizeof *outcome, 0) != sizeof *outcome && !blame_cgroup(jail, outcome))
        error_set(&outcome->error, "a process was killed while its jail was being built; try "
                                   "again, or run `cordon doctor`");
    if (outcome->confined)
        jail->channel = take_fd(&outer);
    else
        process_wait(jail->prisoner);
    return outcome->confined;
}

static bool find_cgroup(struct jail_cgroup *cgroup, const struct jail_plan *plan,
                        struct error *error)
{
    return plan->limits.threads > 0 ? jail_cgroup_create(cgroup, plan, error)
                                    : failure(error, "this process needs no cgroup");
}

static bool is_acceptable(struct jail *jail, const struct jail_plan *plan, struct error *error)
{
    jail_find_weakness(plan, &jail->report);
    return jail_report_check(&jail->report, plan->required, error);
}

/* For the warden. */
static bool await_required_limits(struct jail *jail, const struct jail_plan *plan,
                                  struct error *error)
{
    if (!(plan->required & 1U << JAIL_CGROUP) || jail_await_limits(jail))
        return true;
    jail_cancel(jail);
    return jail_report_check(&jail->report, plan->required, error);
}

bool jail_start(struct jail *jail, const struct jail_plan *plan, struct error *error)
{
    *jail = (struct jail){
        .report.layers = (1U << JAIL_LAYER_COUNT) - 1,
        .channel = -1,
        .cgroup = JAIL_NO_CGROUP,
        .channel_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (!jail_landlock_check(jail_landlock_version(), error))
        jail_report_drop(&jail->report, JAIL_LANDLOCK, error->message);
    if (!jail_seccomp_check(error))
        jail_report_drop(&jail->report, JAIL_SECCOMP, error->message);
    if (!find_cgroup(&jail->cgroup, plan, error))
        jail_report_drop(&jail->report, JAIL_CGROUP, error->message);
    while (is_acceptable(jail, plan, error)) {
        struct outcome outcome = {.missing = JAIL_LAYER_COUNT};
        if (attempt(jail, plan, &outcome))
            return jail->prisoner == 0 || await_required_limits(jail, plan, error);
        if (outcome.worth_repeating)
            continue;
        *error = outcome.error;
        if (outcome.missing == JAIL_LAYER_COUNT)
            break;
        jail_report_drop(&jail->report, outcome.missing, error->message);
    }
    jail_cgroup_remove(&jail->cgroup);
    return false;
}

bool jail_await_limits(struct jail *jail)
{
    struct error error;
    if (jail_cgroup_admit(&jail->cgroup, jail->prisoner, jail->channel, &error) ||
        !jail_report_has(&jail->report, JAIL_CGROUP))
        return true;
    jail_report_drop(&jail->report, JAIL_CGROUP, error.message);
    return false;
}

char *jail_describe_death(const struct jail *jail, int status)
{
    if (!WIFSIGNALED(status))
        return NULL;
    if (WTERMSIG(status) == SIGSYS)
        return text_copy("was killed by seccomp, for a system call that its jail forbids");
    if (WTERMSIG(status) != SIGKILL)
        return text_format("died of SIG%s", sigabbrev_np(WTERMSIG(status)) ?: "RT");
    return text_copy(jail_cgroup_ran_out_of_memory(&jail->cgroup) ? "was killed for lack of memory"
                                                                  : "was killed");
}

void jail_release(const struct jail *jail)
{
    send(jail->channel, "", 1, MSG_NOSIGNAL);
}

char *jail_watch(struct jail *jail, const struct jail_plan *plan)
{
    bool changes_files = !jail_report_has(&jail->report, JAIL_NAMESPACES) && drop_capabilities();
    jail_broker_serve(jail->channel, plan, changes_files);
    return jail_reap(jail);
}

char *jail_reap(struct jail *jail)
{
    close_fd(&jail->channel);
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(jail->prisoner, &status, 0));
    char *death = jail_describe_death(jail, status);
    jail_cgroup_remove(&jail->cgroup);
    return death;
}

void jail_cancel(struct jail *jail)
{
    close_fd(&jail->channel);
    process_wait(jail->prisoner);
    jail_cgroup_remove(&jail->cgroup);
}

int jail_connect(struct jail *jail, const char *path)
{
    pthread_mutex_lock(&jail->channel_lock);
    int stream = jail_broker_connect(jail->channel, path);
    pthread_mutex_unlock(&jail->channel_lock);
    return stream;
}

int jail_change_file(struct jail *jail, int fd, const struct fs_change *change)
{
    pthread_mutex_lock(&jail->channel_lock);
    int result = jail_broker_change(jail->channel, fd, change);
    pthread_mutex_unlock(&jail->channel_lock);
    return result;
}
