/*
 * Each standard stream has a stream of its own, so that none can hold up another or a signal. The
 * command gets pipes and not those sockets, which /dev/stdout could not reopen. A session is a
 * process, and its exit releases whatever it holds.
 */
#include "vmm/emulator/agent/session.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/process.h"
#include "vmm/base/unix_socket.h"
#include "vmm/emulator/copier.h"
#include "vmm/emulator/protocol.h"

enum {
    CONTROL_FD = 3,
    STATUS_FAILED = 125,
    STATUS_NOT_EXECUTABLE = 126,
    STATUS_NOT_FOUND = 127,
};

struct session {
    struct text_list arguments, environment;
    char *directory;
    mode_t umask;
    uint8_t terminals;

    int terminal; /* the master, or -1 */
    int finish;   /* tells the copiers of output that the command has ended */
    int client_streams[3], command_streams[3];
    struct copier copiers[3];
    pid_t command;
};

/* True if `fd` is readable; false if the client has spoken or gone. */
static bool wait_unless_client(int fd)
{
    struct pollfd watched[] = {{.fd = fd, .events = POLLIN}, {.fd = CONTROL_FD, .events = POLLIN}};
    return TEMP_FAILURE_RETRY(poll(watched, ARRAY_LENGTH(watched), -1)) > 0 && watched[0].revents;
}

static bool accept_streams(struct session *session, struct error *error)
{
    scoped_free char *path = text_format("/dev/.session-%d", getpid());
    scoped_fd int listener = unix_socket_listen(path, error);
    scoped_writer struct wire_writer payload = {0};
    wire_put_text(&payload, path);
    bool accepted = listener >= 0 && frame_send(CONTROL_FD, EMULATOR_ATTACH, &payload, error);
    for (int index = 0; accepted && index < 3; index++) {
        int stream =
            wait_unless_client(listener) ? accept4(listener, NULL, NULL, SOCK_CLOEXEC) : -1;
        session->client_streams[index] = stream;
        accepted = stream >= 0 || failure(error, "the client did not attach its streams");
    }
    unlink(path);
    return accepted;
}

static bool receive_command(struct session *session, struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    struct wire_reader payload;
    if (!protocol_receive(CONTROL_FD, EMULATOR_COMMAND, -1, &buffer, &payload, error))
        return false;
    wire_get_text_list(&payload, &session->arguments);
    wire_get_text_list(&payload, &session->environment);
    session->directory = text_copy(wire_get_text(&payload));
    session->umask = wire_get_u32(&payload);
    session->terminals = wire_get_u8(&payload);
    return (wire_finished(&payload) && session->arguments.count > 0) ||
           failure(error, "the command is malformed");
}

/* Gives the command its end of one standard stream, and returns ours. */
static int open_stream(struct session *session, int index, int terminal_slave)
{
    if (session->terminals & (1 << index)) {
        session->command_streams[index] = fcntl(terminal_slave, F_DUPFD_CLOEXEC, 0);
        return fcntl(session->terminal, F_DUPFD_CLOEXEC, 0);
    }
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    session->command_streams[index] = ends[index != STDIN_FILENO];
    return ends[index == STDIN_FILENO];
}

static bool open_streams(struct session *session, struct error *error)
{
    scoped_fd int slave = -1;
    session->finish = eventfd(0, EFD_CLOEXEC);
    if (session->finish < 0 ||
        (session->terminals && openpty(&session->terminal, &slave, NULL, NULL, NULL) < 0))
        return failure_errno(error, "cannot create the command's streams");
    for (int index = 0; index < 3; index++) {
        int ours = open_stream(session, index, slave);
        if (ours < 0)
            return failure_errno(error, "cannot create the command's streams");
        int client = session->client_streams[index];
        session->copiers[index] =
            index == STDIN_FILENO
                ? (struct copier){.from = client, .to = ours, .finish = -1}
                : (struct copier){.from = ours, .to = client, .finish = session->finish};
    }
    return true;
}

static _Noreturn void become_command(const struct session *session)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
    setsid();
    for (int index = 0; index < 3; index++)
        dup2(session->command_streams[index], index);
    closefrom(3);
    if (session->terminals)
        ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    umask(session->umask);
    if (chdir(session->directory) < 0) {
        fprintf(stderr, "cordon: cannot enter %s on the emulated host: %s; change directory\n",
                session->directory, strerror(errno));
        _exit(STATUS_FAILED);
    }
    environ = session->environment.items;
    execvp(session->arguments.items[0], session->arguments.items);
    int status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE;
    fprintf(stderr, "cordon: cannot run %s: %s\n", session->arguments.items[0], strerror(errno));
    _exit(status);
}

/* Until the command has made its process group, it is alone. */
static void signal_command(const struct session *session, int number)
{
    if (session->command > 0 && kill(-session->command, number) < 0)
        kill(session->command, number);
}

static bool obey_client(const struct session *session, struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    struct frame frame;
    if (!frame_receive(CONTROL_FD, -1, &buffer, &frame, error))
        return false;
    if (frame.type == EMULATOR_SIGNAL) {
        signal_command(session, (int)wire_get_u32(&frame.payload));
    } else if (frame.type == EMULATOR_RESIZE && session->terminals) {
        struct winsize size = {0};
        size.ws_row = wire_get_u16(&frame.payload);
        size.ws_col = wire_get_u16(&frame.payload);
        ioctl(session->terminal, TIOCSWINSZ, &size);
    }
    return true;
}

/* A terminal has one output, which stdout's copier carries. */
static bool is_copied(const struct session *session, int index)
{
    return index != STDERR_FILENO || !(session->terminals & (1 << STDERR_FILENO));
}

static bool start_command(struct session *session, struct error *error)
{
    session->command = fork();
    if (session->command < 0)
        return failure_errno(error, "cannot start the command");
    if (session->command == 0)
        become_command(session);
    for (int index = 0; index < 3; index++) {
        close_fd(&session->command_streams[index]);
        if (is_copied(session, index) && !copier_start(&session->copiers[index], error))
            return false;
    }
    return true;
}

static bool see_command_through(struct session *session, struct error *error)
{
    scoped_fd int ended = (int)syscall(SYS_pidfd_open, session->command, 0);
    if (ended < 0)
        return failure_errno(error, "cannot watch the command");
    while (!wait_unless_client(ended)) {
        if (!obey_client(session, error))
            return false;
    }
    scoped_writer struct wire_writer status = {0};
    wire_put_u32(&status, process_wait(session->command));
    session->command = 0;
    if (!frame_send(CONTROL_FD, EMULATOR_EXIT, &status, error))
        return false;
    eventfd_write(session->finish, 1);
    for (int index = STDOUT_FILENO; index <= STDERR_FILENO; index++) {
        if (is_copied(session, index))
            pthread_join(session->copiers[index].thread, NULL);
    }
    return true;
}

static _Noreturn void run_session(int control)
{
    dup2(control, CONTROL_FD);
    closefrom(CONTROL_FD + 1);
    struct session session = {.terminal = -1};
    struct error error;
    /* The terminal's size is the first thing to obey, and the command must start with it. */
    if (accept_streams(&session, &error) && receive_command(&session, &error) &&
        open_streams(&session, &error) && obey_client(&session, &error) &&
        start_command(&session, &error) && see_command_through(&session, &error))
        _exit(0);
    signal_command(&session, SIGKILL);
    if (error.code != EPIPE)
        fprintf(stderr, "session: %s\n", error.message);
    _exit(1);
}

pid_t session_start(int control, struct error *error)
{
    pid_t child = fork();
    if (child == 0)
        run_session(control);
    if (child < 0)
        error_set_errno(error, "cannot start a process on the emulated host");
    return child;
}
