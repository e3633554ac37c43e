#include "vmm/host/guest/console.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"

static sigset_t signals_to_take(void)
{
    static const int forwarded[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGWINCH);
    sigaddset(&signals, SIGCONT);
    for (size_t index = 0; index < ARRAY_LENGTH(forwarded); index++) {
        /* What our parent had us ignore, as nohup does, the command does not hear either. */
        struct sigaction action;
        if (sigaction(forwarded[index], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&signals, forwarded[index]);
    }
    return signals;
}

bool console_open(struct console *console, const struct guest_streams *streams, bool terminal,
                  struct error *error)
{
    *console = (struct console){.signals = -1, .keyboard = -1};
    if (!streams->forward_signals)
        return true;
    sigset_t signals = signals_to_take();
    console->signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (console->signals < 0)
        return failure_errno(error, "cannot watch for signals");
    pthread_sigmask(SIG_BLOCK, &signals, &console->previous_mask);
    if (terminal && isatty(streams->input))
        console->keyboard = streams->input;
    return true;
}

void console_close(struct console *console)
{
    /* In the background the modes are another job's, and setting them would stop us. */
    if (console->raw && !console_in_background(console->keyboard))
        tcsetattr(console->keyboard, TCSANOW, &console->previous_modes);
    if (console->signals >= 0)
        pthread_sigmask(SIG_SETMASK, &console->previous_mask, NULL);
    close_fd(&console->signals);
    console->keyboard = -1;
    console->raw = false;
}

static void make_raw(const struct console *console)
{
    struct termios modes = console->previous_modes;
    cfmakeraw(&modes);
    tcsetattr(console->keyboard, TCSANOW, &modes);
}

bool console_claim_keyboard(struct console *console)
{
    if (console->keyboard < 0 || console->raw)
        return true;
    if (console_in_background(console->keyboard))
        return false;
    console->raw = tcgetattr(console->keyboard, &console->previous_modes) == 0;
    if (console->raw)
        make_raw(console);
    return true;
}

int console_next_signal(struct console *console)
{
    struct signalfd_siginfo information;
    if (read(console->signals, &information, sizeof information) != sizeof information)
        return 0;
    /* While we were stopped, the shell put its own modes on the terminal. */
    if (information.ssi_signo == SIGCONT && console->raw) {
        console->raw = !console_in_background(console->keyboard);
        if (console->raw)
            make_raw(console);
    }
    return (int)information.ssi_signo;
}

struct winsize console_size(const struct guest_streams *streams)
{
    const int candidates[] = {streams->output, streams->input, streams->errors};
    for (size_t index = 0; index < ARRAY_LENGTH(candidates); index++) {
        struct winsize size;
        if (ioctl(candidates[index], TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col)
            return size;
    }
    return (struct winsize){.ws_row = 24, .ws_col = 80};
}

bool console_in_background(int fd)
{
    pid_t foreground = tcgetpgrp(fd);
    return foreground > 0 && foreground != getpgrp();
}
