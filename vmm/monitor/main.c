/* cordon-vmm: one process per running sandbox. Front ends start it; see control.h. */
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/frame.h"
#include "vmm/base/io.h"
#include "vmm/monitor/server.h"

static void prepare_process(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* An arena for each thread would cost every clone more than the lock does. */
    mallopt(M_ARENA_MAX, 1);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* A core dump would hold all of the guest's memory. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    /* Once there are threads, each growth of the descriptor table waits for a grace period. */
    close(fcntl(STDIN_FILENO, F_DUPFD, 255));
}

/* The lock is held until the process is gone, so whoever gets it next knows that it is. */
static bool claim_directory(const char *directory, struct error *error)
{
    if (chdir(directory) < 0)
        return failure_errno(error, "cannot enter %s", directory);
    int lock = files_lock(FILE_MONITOR_LOCK, O_RDWR | O_CREAT, LOCK_EX, error);
    scoped_free char *identifier = text_format("%10d\n", getpid());
    return lock >= 0 && io_write(lock, identifier, strlen(identifier), error);
}

static bool run(struct monitor *monitor, int launcher, struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    scoped_free struct launch *launch = allocate(1, sizeof *launch);
    struct frame request;
    if (!frame_receive(launcher, -1, &buffer, &request, error))
        return false;
    if (request.type != CONTROL_LAUNCH)
        return failure(error, "the first request must be a launch");
    return control_decode_launch(&request.payload, launch, error) &&
           claim_directory(launch->directory, error) && monitor_start(monitor, launch, error) &&
           server_run(monitor, launcher, launch->deadline, error);
}

int main(int count, char **arguments)
{
    (void)arguments;
    if (count > 1 || isatty(STDIN_FILENO)) {
        fputs("cordon-vmm is started by cordon, and takes no arguments\n", stderr);
        return 2;
    }
    prepare_process();
    /* Stdin and stdout are one socket. */
    close(STDOUT_FILENO);
    struct monitor monitor = {0};
    struct error error;
    bool served = run(&monitor, STDIN_FILENO, &error);
    if (!served)
        server_answer(STDIN_FILENO, NULL, &error);
    /* The other threads still use `monitor`; the kernel takes everything down together. */
    _exit(served ? 0 : 1);
}
