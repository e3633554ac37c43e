/* This process's signals and terminal, while they are lent to a command. */
#pragma once

#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "vmm/host/guest/guest.h"

enum {
    /* A shell brings a running job to the foreground without telling it. */
    CONSOLE_FOREGROUND_POLL_MILLISECONDS = 200
};

struct console {
    int signals; /* a signalfd, or -1 if nothing is lent */
    sigset_t previous_mask;
    int keyboard; /* the terminal to make raw, or -1 */
    bool raw;
    struct termios previous_modes;
};

/* Lends what `streams` asks for. `console` can be closed even after a failure. */
bool console_open(struct console *console, const struct guest_streams *streams, bool terminal,
                  struct error *error);
/* Puts the terminal and the signal mask back. */
void console_close(struct console *console);

/* Makes the keyboard raw unless it is already. False if that must wait for the foreground. */
bool console_claim_keyboard(struct console *console);

/* The next pending signal, or 0. */
int console_next_signal(struct console *console);

/* Of the first stream that is a terminal with a size; otherwise 24 by 80. */
struct winsize console_size(const struct guest_streams *streams);

/* True if `fd` is our controlling terminal, and another job has it. */
bool console_in_background(int fd);
