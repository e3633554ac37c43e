/* A command's standard streams, between its pipes or terminal and its channels to the host. */
#pragma once

#include "guest-init/commands/log.h"
#include "guest-init/commands/spawn.h"
#include "vmm/shared/protocol/flow.h"

struct stream {
    struct streams *owner;
    struct loop_watch watch;
    struct flow flow;
};

/* Stays in place while it is open. */
struct streams {
    struct loop *loop;
    struct log *log;
    struct stream channels[INIT_CHANNEL_ERRORS + 1];
    int terminal;     /* the command's side of it, or -1 */
    bool input_ended; /* nothing will follow what its flow holds */
    bool line_open;   /* the input so far does not end with a newline */
};

/* The most that a pipe or terminal can hold, unread. */
size_t streams_capacity(int fd);

/* Takes over the streams and terminal of `spawned`. */
void streams_open(struct streams *streams, struct log *log, const struct spawned *spawned);
void streams_close(struct streams *streams);

/* Handles INIT_DATA, INIT_ACKNOWLEDGE, INIT_CLOSE or INIT_RESIZE. False if it is not valid. */
bool streams_take_frame(struct streams *streams, struct frame *frame);

/* Queues a bounded part of what the host has yet to be told. */
void streams_speak(struct streams *streams, struct link *link);
bool streams_all_sent(const struct streams *streams);
/* For a new connection. */
void streams_restart(struct streams *streams);

/* Passes input on, and chooses what to wait for. Called after every batch of events. */
void streams_advance(struct streams *streams);

/* The main process has exited: collects the output so far, and leaves any more to the log. */
void streams_finish(struct streams *streams);

/* There is no caller: unsent and later output goes to the log, and a piped input ends. */
void streams_detach(struct streams *streams);
