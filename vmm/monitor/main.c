/*
 * cordon-vmm: a jailed monitor and its warden, for each running sandbox.
 * Front ends start it; see control.h.
 */
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "vmm/base/frame.h"
#include "vmm/base/process.h"
#include "vmm/monitor/server.h"
#include "vmm/monitor/warden.h"

static void prepare_process(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* An arena for each thread would cost every clone more than the lock does. */
    mallopt(M_ARENA_MAX, 1);
    process_raise_descriptor_limit();
    /* A core dump would hold all of the guest's memory. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
}

/* Once there are threads, each growth of the table waits for a grace period. */
static void grow_descriptor_table(void)
{
    close(fcntl(STDIN_FILENO, F_DUPFD, 255));
}

/*
 * Stdin and stdout are one socket, and whatever else was inherited could lead out of the jail.
 * A dead pipe holds the two numbers, so that a stray message cannot land in a disk's layer.
 */
static bool keep_only_stdin(struct error *error)
{
    int ends[2];
    closefrom(STDOUT_FILENO);
    return (pipe(ends) == 0 && dup2(ends[0], ends[1]) >= 0) ||
           failure_errno(error, "cannot create a pipe");
}

static bool survey(int launcher, struct error *error)
{
    struct jail_report report;
    if (!warden_survey(&report, error))
        return false;
    scoped_writer struct wire_writer reply = {0};
    jail_report_encode(&report, &reply);
    server_answer(launcher, &reply, NULL);
    return true;
}

static bool try_kvm(int launcher, struct error *error)
{
    if (!machine_try_kvm(error))
        return false;
    server_answer(launcher, NULL, NULL);
    return true;
}

static bool run(struct monitor *monitor, int launcher, struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    scoped_free struct launch *launch = allocate(1, sizeof *launch);
    struct frame request;
    if (!frame_receive(launcher, -1, &buffer, &request, error))
        return false;
    if (request.type == CONTROL_SURVEY)
        return survey(launcher, error);
    if (request.type == CONTROL_TRY_KVM)
        return try_kvm(launcher, error);
    if (request.type != CONTROL_LAUNCH)
        return failure(error, "the first request must be a launch");
    if (!control_decode_launch(&request.payload, launch, error) ||
        !warden_imprison(monitor, launch, error))
        return false;
    grow_descriptor_table();
    return monitor_start(monitor, launch, error) && monitor_serve(monitor, launcher, launch, error);
}

int main(int count, char **arguments)
{
    (void)arguments;
    if (count > 1 || isatty(STDIN_FILENO)) {
        fputs("cordon-vmm is started by cordon, and takes no arguments\n", stderr);
        return 2;
    }
    prepare_process();
    struct monitor monitor = {0};
    struct error error;
    bool served = keep_only_stdin(&error) && run(&monitor, STDIN_FILENO, &error);
    if (!served)
        server_answer(STDIN_FILENO, NULL, &error);
    /* The other threads still use `monitor`; the kernel takes everything down together. */
    _exit(served ? 0 : 1);
}
