/* The caller's end of a session; the other is agent/session.c. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"
#include "vmm/base/process.h"
#include "vmm/emulator/client.h"
#include "vmm/emulator/copier.h"
#include "vmm/emulator/emulator.h"

struct terminal {
    bool raw;
    struct termios original;
};

static void terminal_make_raw(struct terminal *terminal)
{
    if (tcgetattr(STDIN_FILENO, &terminal->original) < 0)
        return;
    struct termios settings = terminal->original;
    cfmakeraw(&settings);
    terminal->raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &settings) == 0;
}

static void terminal_restore(struct terminal *terminal)
{
    if (terminal->raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &terminal->original);
}

/* A bit for each standard stream that is to be a terminal there. */
static uint8_t terminal_streams(void)
{
    if (!isatty(STDOUT_FILENO) || tcgetpgrp(STDIN_FILENO) != getpgrp())
        return 0;
    return 1 << STDIN_FILENO | 1 << STDOUT_FILENO | isatty(STDERR_FILENO) << STDERR_FILENO;
}

static bool send_size(int session, struct error *error)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    scoped_writer struct wire_writer payload = {0};
    wire_put_u16(&payload, size.ws_row);
    wire_put_u16(&payload, size.ws_col);
    return frame_send(session, EMULATOR_RESIZE, &payload, error);
}

static bool send_command(int session, char *const *arguments, uint8_t terminals,
                         struct error *error)
{
    scoped_free char *directory = getcwd(NULL, 0);
    if (!directory)
        return failure_errno(error, "cannot find the current directory");
    scoped_text_list struct text_list words = {0};
    for (char *const *word = arguments; *word; word++)
        text_list_add(&words, *word);
    /* KVM is real there, so a Cordon that runs there must not emulate again. */
    scoped_text_list struct text_list environment = {0};
    for (char **variable = environ; *variable; variable++) {
        if (!text_starts_with(*variable, "CORDON_ACCEL="))
            text_list_add(&environment, *variable);
    }
    mode_t mask = umask(0);
    umask(mask);

    scoped_writer struct wire_writer payload = {0};
    wire_put_text_list(&payload, &words);
    wire_put_text_list(&payload, &environment);
    wire_put_text(&payload, directory);
    wire_put_u32(&payload, mask);
    wire_put_u8(&payload, terminals);
    return frame_send(session, EMULATOR_COMMAND, &payload, error) && send_size(session, error);
}

static bool attach_streams(const struct locations *locations, int session, struct copier copiers[3],
                           struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    struct wire_reader payload;
    if (!protocol_receive(session, EMULATOR_ATTACH, EMULATOR_REPLY_MILLISECONDS, &buffer, &payload,
                          error))
        return false;
    const char *path = wire_get_text(&payload);
    for (int index = 0; index < 3; index++) {
        int stream = emulator_connect(locations, path, error);
        if (stream < 0)
            return false;
        int own = fcntl(index, F_DUPFD_CLOEXEC, 3);
        if (own < 0)
            return failure_errno(error, "cannot use standard stream %d", index);
        bool input = index == STDIN_FILENO;
        copiers[index] =
            (struct copier){.from = input ? own : stream, .to = input ? stream : own, .finish = -1};
    }
    return true;
}

static void forward_signal(int signals, int session)
{
    struct signalfd_siginfo received;
    struct error ignored; /* a session that has ended is noticed by reading it */
    if (!io_read(signals, &received, sizeof received, &ignored))
        return;
    scoped_writer struct wire_writer payload = {0};
    wire_put_u32(&payload, received.ssi_signo);
    if (received.ssi_signo == SIGWINCH)
        send_size(session, &ignored);
    else
        frame_send(session, EMULATOR_SIGNAL, &payload, &ignored);
}

static int wait_for_exit(int session, const sigset_t *forwarded, struct error *error)
{
    scoped_fd int signals = signalfd(-1, forwarded, SFD_CLOEXEC);
    if (signals < 0) {
        error_set_errno(error, "cannot watch for signals");
        return -1;
    }
    struct pollfd watched[] = {{.fd = session, .events = POLLIN},
                               {.fd = signals, .events = POLLIN}};
    while (TEMP_FAILURE_RETRY(poll(watched, ARRAY_LENGTH(watched), -1)) > 0 && !watched[0].revents)
        forward_signal(signals, session);
    scoped_writer struct wire_writer buffer = {0};
    struct wire_reader payload;
    if (protocol_receive(session, EMULATOR_EXIT, -1, &buffer, &payload, error))
        return (uint8_t)wire_get_u32(&payload);
    if (error->code == EPIPE)
        error_set(error, "the emulated host stopped while the command was running");
    return -1;
}

/* A socket of ours must not take the number of a standard stream that the caller closed. */
static void fill_closed_streams(void)
{
    for (int index = 0; index < 3; index++) {
        if (fcntl(index, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
    }
}

int emulator_run(const struct locations *locations, char *const *arguments, struct error *error)
{
    /* A read of the terminal cannot be called off, so stdin's copier outlives this call. */
    static struct copier copiers[3];
    fill_closed_streams();
    uint8_t terminals = terminal_streams();
    scoped_fd int session = client_request_starting(locations, EMULATOR_SESSION, NULL, error);
    if (session < 0 || !attach_streams(locations, session, copiers, error))
        return -1;

    /* We read stdin whether or not the command does, which must not stop a background job. */
    signal(SIGTTIN, SIG_IGN);
    sigset_t forwarded = process_block_signals(
        (const int[]){SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, 0});
    scoped(terminal_restore) struct terminal terminal = {0};
    if (terminals)
        terminal_make_raw(&terminal);
    for (int index = 0; index < 3; index++) {
        if (!copier_start(&copiers[index], error))
            return -1;
    }
    if (!send_command(session, arguments, terminals, error))
        return -1;
    int status = wait_for_exit(session, &forwarded, error);
    if (status < 0)
        return -1;
    /* The rest of the output may wait on a slow reader, and that wait must be interruptible. */
    if (!terminal.raw)
        pthread_sigmask(SIG_UNBLOCK, &forwarded, NULL);
    pthread_join(copiers[STDOUT_FILENO].thread, NULL);
    pthread_join(copiers[STDERR_FILENO].thread, NULL);
    return status;
}
