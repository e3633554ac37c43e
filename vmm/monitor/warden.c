#include "vmm/monitor/warden.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "devices/fs/server.h"
#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/base/process.h"
#include "vmm/base/units.h"
#include "vmm/base/unix_socket.h"
#include "vmm/jail/survey.h"

#define PLACE_SANDBOX "/sandbox"
#define PLACE_INITRAMFS "/initramfs"
#define STOP_SIGNALS SIGTERM, SIGHUP, SIGINT

enum {
    /* Beyond the guest's own: for devices, the file servers' tables, and KVM's page tables. */
    EXTRA_CPUS = 1,
    EXTRA_THREADS = 32,
    EXTRA_MEBIBYTES = 768,
    EXTRA_MEMORY_DIVISOR = 16,
};

/* Like the launch, it lasts as long as the process. */
struct planner {
    struct jail_plan plan;
    struct jail_grant *grants;
};

/*
 * Each lock is held by a descriptor, since on overlayfs a mapping does not keep one. The jailed
 * process may go on writing for a moment after its warden is killed, so it needs a lock too. It
 * cannot share the warden's, whose descriptor would let it change the identifier that gets killed.
 */
struct claim {
    int warden, both;
};

static bool claim_directory(struct claim *claim, const char *directory, struct error *error)
{
    if (chdir(directory) < 0)
        return failure_errno(error, "cannot enter %s", directory);
    claim->warden = files_lock(FILE_MONITOR_LOCK, O_RDWR | O_CREAT, LOCK_EX, error);
    scoped_free char *identifier = text_format("%10d\n", getpid());
    if (claim->warden < 0 || !io_write(claim->warden, identifier, strlen(identifier), error) ||
        !files_make_directories(DIRECTORY_LIVE, error))
        return false;
    claim->both = files_lock(FILE_RUNNING, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW, LOCK_EX, error);
    return claim->both >= 0;
}

static void grant(struct planner *planner, const char *source, const char *place,
                  enum jail_access access, bool unmasked)
{
    *array_append(planner->grants, planner->plan.grant_count) =
        (struct jail_grant){source, place, access, unmasked};
    planner->plan.grants = planner->grants;
}

static bool grant_baseline(struct planner *planner, const char *name, struct error *error)
{
    scoped_fd int baseline = open(name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    grant(planner, name, text_format("/%s", name), JAIL_WRITE, true);
    return baseline >= 0 || failure_errno(error, "cannot open the baseline");
}

static char *share_place(const struct fs_share *share)
{
    return text_format("/shares/%s", share->name);
}

static bool grant_shares(struct planner *planner, struct fs_server_config *files,
                         struct error *error)
{
    for (size_t index = 0; index < files->share_count; index++) {
        const struct fs_share *share = &files->shares[index];
        if (share->host_path)
            grant(planner, share->host_path, share_place(share),
                  share->mode == FS_SHARE_READ_WRITE ? JAIL_WRITE : JAIL_READ, false);
        if (share->baseline_path && !grant_baseline(planner, share->baseline_path, error))
            return false;
    }
    text_list_extend_missing(&planner->plan.masked, &files->hidden_paths);
    files->hidden_before = fs_hidden_find(&files->hidden_paths, error);
    return files->hidden_before != NULL;
}

static struct jail_limits limits_for(uint32_t vcpu_count, uint64_t memory)
{
    return (struct jail_limits){
        .cpus = vcpu_count + EXTRA_CPUS,
        .threads = vcpu_count + EXTRA_THREADS,
        .memory = memory + memory / EXTRA_MEMORY_DIVISOR + EXTRA_MEBIBYTES * MEBIBYTE,
    };
}

/* What the monitor writes has the same relative path with and without namespaces. */
static bool make_plan(struct planner *planner, struct launch *launch, struct error *error)
{
    static const char *const sockets[] = {FILE_VSOCK_SOCKET, NULL};
    planner->plan.sockets = sockets;
    planner->plan.limits = limits_for(launch->vcpu_count, launch->memory_size);
    planner->plan.required = launch->required_layers;
    grant(planner, ".", PLACE_SANDBOX, JAIL_READ, true);
    grant(planner, DIRECTORY_LIVE, "/" DIRECTORY_LIVE, JAIL_WRITE_FILES, true);
    grant(planner, "/dev/kvm", "/dev/kvm", JAIL_DEVICE, true);
    /* The rest of /proc/self would lead out, by way of exe. */
    grant(planner, "/proc/self/fd", "/proc/self/fd", JAIL_READ, true);
    if (launch->is_rarely_saved)
        grant(planner, MACHINE_PAGE_MAP, MACHINE_PAGE_MAP, JAIL_READ, true);
    if (launch->initramfs[0])
        grant(planner, launch->initramfs, PLACE_INITRAMFS, JAIL_READ, true);
    return grant_shares(planner, &launch->live_files, error) &&
           grant_shares(planner, &launch->base_files, error);
}

static void move_shares(struct fs_server_config *files)
{
    struct fs_share *moved = allocate(files->share_count, sizeof *moved);
    for (size_t index = 0; index < files->share_count; index++) {
        moved[index] = files->shares[index];
        moved[index].mounted_path = share_place(&moved[index]);
        moved[index].pinned_path = moved[index].pinned_path ? PLACE_SANDBOX : NULL;
    }
    files->shares = moved;
    text_list_clear(&files->hidden_paths);
    text_list_add(&files->hidden_paths, JAIL_MASK);
}

static void move_to_places(struct launch *launch)
{
    launch->directory = PLACE_SANDBOX;
    launch->initramfs = launch->initramfs[0] ? PLACE_INITRAMFS : "";
    move_shares(&launch->live_files);
    move_shares(&launch->base_files);
}

static bool listen_for(struct monitor *monitor, struct error *error)
{
    monitor->control_listener = unix_socket_listen(FILE_CONTROL_SOCKET, error);
    if (monitor->control_listener < 0)
        return false;
    monitor->vsock_listener = unix_socket_listen(FILE_VSOCK_SOCKET, error);
    return monitor->vsock_listener >= 0;
}

static bool record_report(const struct jail_report *report, struct error *error)
{
    scoped_writer struct wire_writer bytes = {0};
    jail_report_encode(report, &bytes);
    return files_replace(FILE_JAIL, bytes.data, bytes.size, DURABILITY_PROCESS, error);
}

/* Blocked, they also reach the first process of a namespace, which otherwise ignores them. */
static bool hold_signals(struct monitor *monitor, struct error *error)
{
    const sigset_t signals = process_block_signals((const int[]){STOP_SIGNALS, 0});
    monitor->signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    return monitor->signals >= 0 || failure_errno(error, "cannot watch for signals");
}

static volatile sig_atomic_t prisoner, is_stopping;

static void pass_signal_on(int number)
{
    kill(prisoner, number == SIGALRM ? SIGKILL : SIGTERM);
    if (!is_stopping)
        alarm(CONTROL_STOP_SECONDS);
    is_stopping = true;
}

/* The warden outlives these, or the monitor would die with it before it has saved the machine. */
static void pass_signals_on(pid_t process)
{
    static const int numbers[] = {STOP_SIGNALS, SIGALRM, 0};
    const struct sigaction action = {.sa_handler = pass_signal_on,
                                     .sa_mask = process_block_signals(numbers),
                                     .sa_flags = SA_RESTART};
    prisoner = process;
    for (const int *number = numbers; *number; number++)
        sigaction(*number, &action, NULL);
    sigprocmask(SIG_UNBLOCK, &action.sa_mask, NULL);
}

/* Whoever talks to the monitor must see its streams end when it does. */
static _Noreturn void keep_watch(struct monitor *monitor, const struct jail_plan *plan)
{
    close(STDIN_FILENO);
    close_fd(&monitor->control_listener);
    close_fd(&monitor->vsock_listener);
    close_fd(&monitor->signals);
    pass_signals_on(monitor->jail.prisoner);
    struct error ignored;
    jail_release(&monitor->jail);
    if (!jail_await_limits(&monitor->jail))
        record_report(&monitor->jail.report, &ignored);
    const char *death = jail_watch(&monitor->jail, plan);
    if (death) {
        const char *reason = text_format("its monitor %s", death);
        files_replace(FILE_VERDICT, reason, strlen(reason), DURABILITY_PROCESS, &ignored);
    }
    _exit(death ? 1 : 0);
}

bool warden_imprison(struct monitor *monitor, struct launch *launch, struct error *error)
{
    struct planner planner = {0};
    struct jail *jail = &monitor->jail;
    struct claim claim;
    if (!claim_directory(&claim, launch->directory, error) || !make_plan(&planner, launch, error) ||
        !listen_for(monitor, error) || !hold_signals(monitor, error) ||
        !jail_start(jail, &planner.plan, error))
        return false;
    if (jail->prisoner == 0) {
        close(claim.warden);
        launch->directory = ".";
        if (jail_report_has(&jail->report, JAIL_NAMESPACES))
            move_to_places(launch);
        return true;
    }
    if (record_report(&jail->report, error))
        keep_watch(monitor, &planner.plan);
    jail_cancel(jail);
    return false;
}

bool warden_survey(struct jail_report *report, struct error *error)
{
    return jail_survey(&(struct jail_plan){.limits = limits_for(1, 0)}, report, error);
}
