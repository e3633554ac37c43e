/* A job's standard streams: input that waits to be taken, and output as frames for the host. */
#pragma once

#include "guest-init/commands/log.h"
#include "guest-init/commands/spawn.h"
#include "vmm/shared/protocol/flow.h"

struct job_output {
    struct job_streams *owner;
    struct loop_watch watch;
    enum init_job_output kind;
};

/* Stays in place while it is open. */
struct job_streams {
    struct log *log;
    struct loop_watch input; /* closed once it takes no more */
    struct flow unread;
    bool input_ended; /* nothing will follow `unread` */
    struct job_output outputs[2];
    struct wire_writer frames; /* whole, and for the owner to take */
    int terminal;              /* the job's side of it, or -1 */
};

/* Takes over the streams and terminal of `spawned`. */
void job_streams_open(struct job_streams *streams, struct log *log, const struct spawned *spawned);
void job_streams_close(struct job_streams *streams);

/* Passes input on, and chooses what to wait for. Called after every batch of events. */
void job_streams_advance(struct job_streams *streams, bool wants_output);

/* Drops the oldest frames, so as to keep between one and two times INIT_JOB_BACKLOG. */
void job_streams_trim(struct job_streams *streams);

/* The main process has exited: collects the output so far, and leaves any more to the log. */
void job_streams_finish(struct job_streams *streams);
