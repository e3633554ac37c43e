#include "guest-init/successor.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "guest-init/branch/flusher.h"
#include "guest-init/system/system.h"
#include "guest-init/system/vsock.h"
#include "guest-init/workers.h"
#include "vmm/base/cleanup.h"

static bool receive(int socket, struct wire_writer *buffer, struct frame *frame)
{
    struct error ignored;
    return frame_receive(socket, -1, buffer, frame, &ignored) &&
           wire_get_u32(&frame->payload) == INIT_VERSION;
}

static void serve(int socket)
{
    scoped_writer struct wire_writer greeting = {0};
    scoped_writer struct wire_writer buffer = {0};
    struct frame frame;
    if (!receive(socket, &greeting, &frame) || frame.type != INIT_GREET ||
        wire_get_u32(&frame.payload) != INIT_REVISION)
        return;
    struct branch_request branch = {.share = wire_get_text(&frame.payload), .by_successor = true};
    branch.number = wire_get_u32(&frame.payload);
    struct error ignored;
    if (!wire_finished(&frame.payload) || !frame_send(socket, INIT_DONE, NULL, &ignored) ||
        !receive(socket, &buffer, &frame) || !branch_serves(frame.type))
        return;
    branch.type = frame.type;
    branch.payload = frame.payload;
    worker_run(socket, &(struct worker_request){.type = frame.type, .branch = &branch}, true);
}

static void listener_ready(void *context, uint32_t events)
{
    (void)events;
    scoped_fd int socket = vsock_accept(*(int *)context);
    if (socket >= 0 && fork() == 0) {
        system_close_others(socket);
        serve(socket);
        _exit(0);
    }
}

static _Noreturn void accept_for_ever(int listener)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_IGN);
    prctl(PR_SET_NAME, "init");
    struct loop loop;
    struct loop_watch watch = {listener, listener_ready, &listener, 0};
    struct flusher flusher;
    struct error ignored;
    if (!loop_open(&loop, &ignored))
        _exit(1);
    loop_watch(&loop, &watch, EPOLLIN);
    if (flusher_open(&flusher, &loop, open(".", O_PATH | O_CLOEXEC), true, &ignored))
        flusher_start(&flusher);
    for (;;)
        loop_run_once(&loop, -1);
}

static bool start(struct error *error)
{
    int listener = vsock_listen(INIT_PORT_SUCCESSORS + INIT_REVISION, error);
    /* Two front ends may each start one. */
    if (listener < 0)
        return error->code == EADDRINUSE;
    if (chdir(INIT_HIDDEN_PATH) < 0 || access(BRANCH_MERGED, F_OK) < 0)
        return failure_errno(error, "cannot enter the initramfs");
    /* Out of its command's cgroup, or it would count as one, and freeze itself with the others. */
    if (!system_write(AT_FDCWD, CGROUPS_ROOT "/cgroup.procs", "0", error))
        return false;
    pid_t child = fork();
    if (child != 0)
        return child > 0 || failure_errno(error, "cannot start a process in the guest");
    setsid();
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int stream = 0; stream <= STDERR_FILENO; stream++)
        dup2(nothing, stream);
    system_close_others(listener);
    accept_for_ever(listener);
}

int successor_start(const char *program)
{
    unlink(program);
    struct error error;
    if (start(&error))
        return 0;
    /* The console leads to the sandbox's log. */
    scoped_fd int console = open("/dev/console", O_WRONLY | O_NOCTTY | O_CLOEXEC);
    dprintf(console, "guest-init: %s\n", error.message);
    return 1;
}
