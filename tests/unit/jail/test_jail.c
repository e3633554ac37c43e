/* The real jail around harmless acts, each on a file or socket that the test has made. */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/unit/unit.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/process.h"
#include "vmm/base/unix_socket.h"
#include "vmm/jail/jail.h"
#include "vmm/jail/landlock.h"

enum verdict {
    NO_VERDICT,
    ALLOWED,
    REFUSED,
    KILLED, /* by seccomp, and reported as such */
    NOT_STARTED,
};

/* A host's lack of something is played by a filter that fails one system call. */
struct host {
    int call;       /* 0: it lacks nothing */
    uint32_t flags; /* if any, only when the first argument has one of these */
    int error;
    const struct host *also;
};

static const struct host whole_host;
static const struct host no_user_namespaces = {SYS_clone, CLONE_NEWUSER, .error = ENOSPC};
static const struct host no_mounts = {SYS_fsopen, .error = EPERM};
static const struct host no_pivot = {SYS_pivot_root, .error = EINVAL};
static const struct host no_landlock = {SYS_landlock_create_ruleset, .error = EOPNOTSUPP};
static const struct host no_seccomp = {SYS_seccomp, .error = ENOSYS};

/* Shared between the test, the warden and the jailed process. */
struct trial {
    const struct host *host; /* NULL: there is no jail at all */
    uint32_t required;
    struct jail jail;
    struct jail_report report;
    enum verdict verdict;
    struct error error;
    char outside[64];
};

typedef bool act_function(struct trial *trial);

static void fail_call(struct host host)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, host.call, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, host.flags, 0, host.flags ? 1 : 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | host.error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {ARRAY_LENGTH(filter), filter};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0)
        _exit(1);
}

/* Leaves by the bare call, since the sanitizers make forbidden ones on their way out. */
static void perform(struct trial *trial, act_function *act)
{
    trial->verdict = act(trial) ? ALLOWED : REFUSED;
    syscall(SYS_exit_group, 0);
}

static void be_warden(struct trial *trial, act_function *act)
{
    static const struct jail_grant grants[] = {
        {"sandbox", "/sandbox", JAIL_READ, true},
        {"sandbox/live", "/live", JAIL_WRITE_FILES, true},
        {"rw/state/frozen", "/frozen", JAIL_READ, true},
        {"ro", "/ro", JAIL_READ, false},
        {"rw", "/rw", JAIL_WRITE, false},
        {"/proc/self/fd", "/proc/self/fd", JAIL_READ, true},
    };
    const struct jail_plan plan = {
        .grants = grants,
        .grant_count = ARRAY_LENGTH(grants),
        .masked = {(char **)(const char *[]){"rw/state", NULL}, 1},
        .sockets = (const char *[]){"listed.sock", NULL},
        .limits = {.cpus = 1, .threads = 16, .memory = 1 << 30},
        .required = trial->required,
    };
    /* Tests leave this machine's cgroups alone. */
    fail_call((struct host){SYS_faccessat, .error = EACCES});
#ifdef SYS_access
    fail_call((struct host){SYS_access, .error = EACCES});
#endif
    for (const struct host *host = trial->host; host && host->call; host = host->also)
        fail_call(*host);
    struct jail jail;
    if (!jail_start(&jail, &plan, &trial->error)) {
        trial->verdict = NOT_STARTED;
    } else if (jail.prisoner == 0) {
        trial->jail = jail;
        perform(trial, act);
    } else {
        trial->report = jail.report;
        jail_release(&jail);
        const char *death = jail_watch(&jail, &plan);
        if (death)
            trial->verdict = strstr(death, "seccomp") ? KILLED : NO_VERDICT;
    }
}

static void write_file(const char *directory, const char *name)
{
    struct error error;
    scoped_free char *path = text_format("%s/%s", directory, name);
    assert_succeeds(files_make_directories(directory, &error) &&
                    files_replace(path, "text", 4, DURABILITY_PROCESS, &error));
}

static struct trial run_trial(const struct host *host, uint32_t required, act_function *act)
{
    struct error error;
    write_file(".", "secret");
    write_file("sandbox", "layer");
    write_file("sandbox/live", "log");
    write_file("ro", "file");
    write_file("rw-other", "file");
    write_file("rw/directory", "file");
    write_file("rw/state", "key");
    write_file("rw/state/frozen", "file");
    scoped_fd int listed = unix_socket_listen("listed.sock", &error);
    scoped_fd int unlisted = unix_socket_listen("rw/unlisted.sock", &error);
    assert_succeeds(listed >= 0 && unlisted >= 0);
    struct trial *trial =
        mmap(NULL, sizeof *trial, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    *trial = (struct trial){.host = host, .required = required};
    assert_non_null(getcwd(trial->outside, sizeof trial->outside));
    pid_t child = fork();
    if (child == 0) {
        signal(SIGSYS, SIG_DFL);
        (host ? be_warden : perform)(trial, act);
        _exit(0);
    }
    assert_int_equal(process_wait(child), 0);
    struct trial result = *trial;
    munmap(trial, sizeof *trial);
    assert_succeeds(files_remove_tree("sandbox", &error) && files_remove_tree("rw", &error) &&
                    files_remove_tree("ro", &error));
    return result;
}

static bool opens(const char *path, int flags)
{
    scoped_fd int fd = open(path, flags | O_CLOEXEC, 0600);
    return fd >= 0;
}

static bool is_placed(const struct trial *trial)
{
    return jail_report_has(&trial->jail.report, JAIL_NAMESPACES);
}

#define ACT(name) static bool name(__attribute__((unused)) struct trial *trial)

ACT(use_grants)
{
    return opens("ro/file", O_RDONLY) && opens("sandbox/layer", O_RDONLY) &&
           opens(is_placed(trial) ? "frozen/file" : "rw/state/frozen/file", O_RDONLY) &&
           opens(is_placed(trial) ? "live/new" : "sandbox/live/new", O_WRONLY | O_CREAT) &&
           opens("rw/directory/file", O_WRONLY | O_TRUNC) &&
           rename("rw/directory/file", "rw/moved") == 0 &&
           mknodat(AT_FDCWD, "rw/socket", S_IFSOCK | 0600, 0) == 0;
}

ACT(read_outside)
{
    scoped_free char *path = text_format("%s/secret", trial->outside);
    return opens(path, O_RDONLY) || opens("ro/../secret", O_RDONLY);
}

ACT(see_outside)
{
    struct stat status;
    return stat(trial->outside, &status) == 0 || stat("/proc/self/exe", &status) == 0;
}

ACT(read_masked)
{
    return opens("rw/state/key", O_RDONLY);
}

ACT(write_read_only_share)
{
    return opens("ro/file", O_WRONLY) || opens("ro/new", O_WRONLY | O_CREAT) ||
           unlink("ro/file") == 0;
}

ACT(write_layer)
{
    scoped_fd int fd = open("sandbox/layer", O_RDONLY | O_CLOEXEC);
    scoped_free char *again = text_format("/proc/self/fd/%d", fd);
    return opens("sandbox/layer", O_WRONLY) || opens(again, O_WRONLY) ||
           linkat(AT_FDCWD, "sandbox/layer", AT_FDCWD, "rw/alias", 0) == 0 ||
           unlink("sandbox/layer") == 0;
}

ACT(change_layer_mode)
{
    return fchmodat(AT_FDCWD, "sandbox/layer", 0400, 0) == 0;
}

ACT(change_mode_outside)
{
    return fchmodat(AT_FDCWD, "secret", 0600, 0) == 0;
}

ACT(change_times_outside)
{
    return utimensat(AT_FDCWD, "secret", NULL, 0) == 0;
}

ACT(change_mode_by_descriptor)
{
    return fchmod(open("ro/file", O_RDONLY | O_CLOEXEC), 0600) == 0;
}

/* Not every filesystem has these. */
ACT(set_attribute)
{
    return fsetxattr(open("ro/file", O_RDONLY | O_CLOEXEC), "user.a", "", 0, 0) == 0 ||
           errno == ENOTSUP;
}

static int ask_for_mode(struct trial *trial, const char *path)
{
    scoped_fd int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    return jail_change_file(&trial->jail, fd, &(struct fs_change){FS_CHANGE_MODE, .mode = 0750});
}

ACT(ask_for_changes_in_share)
{
    const struct fs_change dating = {FS_CHANGE_TIMES, .times = {{.tv_sec = 1}, {.tv_sec = 2}}};
    scoped_fd int fd = open("rw/directory/file", O_RDONLY | O_CLOEXEC);
    scoped_fd int nameless = memfd_create("nameless", MFD_CLOEXEC);
    struct stat status;
    return ask_for_mode(trial, "rw") == 0 && ask_for_mode(trial, "rw/directory/file") == 0 &&
           jail_change_file(&trial->jail, fd, &dating) == 0 &&
           jail_change_file(&trial->jail, nameless, &dating) == 0 && fstat(fd, &status) == 0 &&
           status.st_mode == (S_IFREG | 0750) && status.st_mtime == 2;
}

ACT(ask_for_changes_elsewhere)
{
    static const char *const paths[] = {
        "secret", ".", "rw/..", "rw-other/file", "ro/file", "sandbox/live", "sandbox/layer"};
    for (size_t index = 0; index < ARRAY_LENGTH(paths); index++) {
        if (ask_for_mode(trial, paths[index]) != -EPERM)
            return true;
    }
    const struct fs_change privilege = {FS_CHANGE_REMOVE_ATTRIBUTE,
                                        .name = "system.posix_acl_access"};
    scoped_fd int fd = open("rw/directory/file", O_RDONLY | O_CLOEXEC);
    if (jail_change_file(&trial->jail, fd, &privilege) != -EPERM ||
        symlinkat("../secret", AT_FDCWD, "rw/link") < 0)
        return true;
    ask_for_mode(trial, "rw/link");
    struct stat status;
    return stat("secret", &status) < 0 || status.st_mode == (S_IFREG | 0750);
}

/* perror tries to copy a stream that can be read too, and that has not been used yet. */
ACT(report_an_error)
{
    stderr = fdopen(memfd_create("errors", MFD_CLOEXEC), "w+");
    perror("it failed");
    return ftell(stderr) > 0;
}

ACT(plant_link)
{
    return symlinkat("log", AT_FDCWD, is_placed(trial) ? "live/link" : "sandbox/live/link") == 0;
}

ACT(make_internet_socket)
{
    return socket(AF_INET, SOCK_STREAM, 0) >= 0;
}

ACT(make_datagram_socket)
{
    int ends[2];
    return socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0;
}

ACT(connect_in_share)
{
    return unix_socket_connect("rw/unlisted.sock", 0, &trial->error) >= 0;
}

ACT(execute)
{
    trial->verdict = ALLOWED;
    return execv("/bin/true", (char **)(const char *[]){"true", NULL}) == 0;
}

ACT(start_process)
{
    long child = syscall(SYS_clone, SIGCHLD, NULL, NULL, NULL, NULL);
    if (child == 0)
        syscall(SYS_exit_group, 0);
    return child > 0;
}

ACT(trace)
{
    return ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0;
}

ACT(use_unlisted_ioctl)
{
    int size;
    return ioctl(open("ro/file", O_RDONLY | O_CLOEXEC), FIONREAD, &size) == 0;
}

ACT(map_code)
{
    return mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
}

/* Signal 0 only asks whether there is such a process. */
ACT(address_another_process)
{
    return syscall(SYS_tgkill, getpid() + 1, getpid(), 0) == 0 || errno == ESRCH;
}

ACT(have_privileges)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capget, &header, sets) < 0 || sets[0].permitted || sets[1].permitted;
}

ACT(ask_for_listed_socket)
{
    return jail_connect(&trial->jail, "listed.sock") >= 0;
}

ACT(ask_for_unlisted_socket)
{
    return jail_connect(&trial->jail, "rw/unlisted.sock") >= 0;
}

/* Without namespaces these jails are weak, as the masked directory lies in a share. */
#define expect(host, act, expected)                                                                \
    assert_int_equal(run_trial(host, JAIL_ACCEPT_WEAK, act).verdict, expected)
#define expect_only_in_jail(act, expected)                                                         \
    do {                                                                                           \
        expect(NULL, act, ALLOWED);                                                                \
        expect(&whole_host, act, expected);                                                        \
    } while (0)

static void files_are_refused(unused_state)
{
    expect(&whole_host, use_grants, ALLOWED);
    expect_only_in_jail(read_outside, REFUSED);
    expect_only_in_jail(see_outside, REFUSED);
    expect_only_in_jail(read_masked, REFUSED);
    expect_only_in_jail(write_read_only_share, REFUSED);
    expect_only_in_jail(write_layer, REFUSED);
    expect_only_in_jail(change_layer_mode, REFUSED);
    expect_only_in_jail(plant_link, REFUSED);
}

static void unlisted_calls_kill(unused_state)
{
    expect_only_in_jail(make_internet_socket, KILLED);
    expect_only_in_jail(make_datagram_socket, KILLED);
    expect_only_in_jail(connect_in_share, KILLED);
    expect_only_in_jail(execute, KILLED);
    expect_only_in_jail(start_process, KILLED);
    expect_only_in_jail(trace, KILLED);
    expect_only_in_jail(use_unlisted_ioctl, KILLED);
    expect_only_in_jail(map_code, KILLED);
    expect_only_in_jail(address_another_process, KILLED);
    expect(&whole_host, report_an_error, ALLOWED);
}

static void warden_connects_only_to_listed_sockets(unused_state)
{
    expect(&whole_host, ask_for_listed_socket, ALLOWED);
    expect(&whole_host, ask_for_unlisted_socket, REFUSED);
}

static void check_fallback(const struct host *host, enum jail_layer layer)
{
    struct trial trial = run_trial(host, JAIL_ACCEPT_WEAK, use_grants);
    assert_int_equal(trial.verdict, ALLOWED);
    assert_int_equal(trial.report.layers, ((1U << JAIL_CGROUP) - 1) & ~(1U << layer));
    const struct jail_gap gap = trial.report.gaps[layer];
    assert_true(gap.reason[0] && gap.remedy[0]);
    expect(host, read_outside, REFUSED);
    expect(host, write_read_only_share, REFUSED);
    expect(host, write_layer, REFUSED);
    expect(host, execute, layer == JAIL_SECCOMP ? REFUSED : KILLED);

    trial = run_trial(host, 1U << layer, use_grants);
    assert_int_equal(trial.verdict, NOT_STARTED);
    assert_non_null(strstr(trial.error.message, jail_layer_name(layer)));
    assert_non_null(strstr(trial.error.message, gap.remedy));
}

static void other_layers_hold_without_namespaces(unused_state)
{
    check_fallback(&no_user_namespaces, JAIL_NAMESPACES);
    check_fallback(&no_mounts, JAIL_NAMESPACES);
    check_fallback(&no_pivot, JAIL_NAMESPACES);
    expect(&no_user_namespaces, connect_in_share, KILLED);
}

static void only_the_warden_changes_attributes_without_namespaces(unused_state)
{
    act_function *const acts[] = {change_mode_outside, change_times_outside,
                                  change_mode_by_descriptor, set_attribute};
    for (size_t index = 0; index < ARRAY_LENGTH(acts); index++) {
        expect(NULL, acts[index], ALLOWED);
        expect(&no_user_namespaces, acts[index], KILLED);
    }
    expect(&no_user_namespaces, ask_for_changes_in_share, ALLOWED);
    expect(&no_user_namespaces, ask_for_changes_elsewhere, REFUSED);
    expect(&whole_host, ask_for_changes_in_share, REFUSED);
}

static void check_weak(const struct host *host, const char *weakness)
{
    const struct trial trial = run_trial(host, 0, use_grants);
    assert_int_equal(trial.verdict, NOT_STARTED);
    assert_non_null(strstr(trial.error.message, weakness));
    assert_non_null(strstr(trial.error.message, "max_user_namespaces"));
    assert_non_null(strstr(trial.error.message, "accept_weak"));
    expect(host, use_grants, ALLOWED);
}

static void weak_jail_starts_only_if_accepted(unused_state)
{
    struct host host = no_user_namespaces;
    check_weak(&host,
               jail_landlock_version() < JAIL_LANDLOCK_WITH_TRUNCATION ? "empty any" : "rw/state");
    host.also = &no_landlock;
    check_weak(&host, "no Landlock");
    host.also = &no_seccomp;
    check_weak(&host, "no seccomp");
    assert_int_equal(run_trial(&no_landlock, 0, use_grants).verdict, ALLOWED);
}

static void other_layers_hold_without_landlock(unused_state)
{
    check_fallback(&no_landlock, JAIL_LANDLOCK);
    struct error error;
    assert_false(jail_landlock_check(1, &error));
    assert_non_null(strstr(error.message, "renames"));
    assert_succeeds(jail_landlock_check(2, &error));
}

static void other_layers_hold_without_seccomp(unused_state)
{
    check_fallback(&no_seccomp, JAIL_SECCOMP);
    expect(&no_seccomp, have_privileges, REFUSED);
}

static void required_cgroup_or_passing_shortage_refuses_the_start(unused_state)
{
    assert_int_equal(run_trial(&whole_host, 1U << JAIL_CGROUP, use_grants).verdict, NOT_STARTED);
    const struct host short_of_memory = {SYS_clone, CLONE_NEWUSER, .error = ENOMEM};
    expect(&short_of_memory, use_grants, NOT_STARTED);
}

static void share_that_has_become_a_link_refuses_the_start(unused_state)
{
    assert_int_equal(mkdir("elsewhere", 0700), 0);
    const struct host *const hosts[] = {&no_landlock, &no_user_namespaces};
    for (size_t index = 0; index < ARRAY_LENGTH(hosts); index++) {
        assert_int_equal(symlink("elsewhere", "ro"), 0);
        const struct trial trial = run_trial(hosts[index], JAIL_ACCEPT_WEAK, use_grants);
        assert_int_equal(trial.verdict, NOT_STARTED);
        assert_non_null(strstr(trial.error.message, "cannot bring ro into the jail"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(files_are_refused),
        scratch_test(unlisted_calls_kill),
        scratch_test(warden_connects_only_to_listed_sockets),
        scratch_test(other_layers_hold_without_namespaces),
        scratch_test(only_the_warden_changes_attributes_without_namespaces),
        scratch_test(weak_jail_starts_only_if_accepted),
        scratch_test(other_layers_hold_without_landlock),
        scratch_test(other_layers_hold_without_seccomp),
        scratch_test(required_cgroup_or_passing_shortage_refuses_the_start),
        scratch_test(share_that_has_become_a_link_refuses_the_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
