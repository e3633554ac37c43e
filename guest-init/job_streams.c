#include "guest-init/job_streams.h"

#include <errno.h>
#include <unistd.h>

#include "guest-init/commands/streams.h"
#include "vmm/base/cleanup.h"

/* Returns the number of bytes read, and closes the output at its end. */
static size_t read_output(struct job_output *output)
{
    scoped_free uint8_t *payload = reallocate(NULL, 1 + INIT_PIECE_SIZE, 1);
    ssize_t size = read(output->watch.fd, payload + 1, INIT_PIECE_SIZE);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        loop_close_watch(output->owner->log->loop, &output->watch);
    if (size <= 0)
        return 0;
    payload[0] = output->kind;
    frame_put(&output->owner->frames, INIT_JOB_OUTPUT, payload, 1 + size);
    return size;
}

static void output_ready(void *context, uint32_t events)
{
    (void)events;
    read_output(context);
}

/* Input is written by job_streams_advance, so the wake-up is enough. */
static void input_ready(void *context, uint32_t events)
{
    (void)context;
    (void)events;
}

void job_streams_open(struct job_streams *streams, struct log *log, const struct spawned *spawned)
{
    *streams = (struct job_streams){
        .log = log,
        .input = {.fd = spawned->streams[STDIN_FILENO], .ready = input_ready},
        .outputs = {{.kind = spawned->terminal >= 0 ? INIT_JOB_OUTPUT_TERMINAL
                                                    : INIT_JOB_OUTPUT_STANDARD},
                    {.kind = INIT_JOB_OUTPUT_ERRORS}},
        .terminal = spawned->terminal,
    };
    for (size_t index = 0; index < ARRAY_LENGTH(streams->outputs); index++) {
        struct job_output *output = &streams->outputs[index];
        output->owner = streams;
        output->watch = (struct loop_watch){.fd = spawned->streams[STDOUT_FILENO + index],
                                            .ready = output_ready,
                                            .context = output};
    }
}

static void close_input(struct job_streams *streams)
{
    loop_close_watch(streams->log->loop, &streams->input);
    flow_clear(&streams->unread);
}

void job_streams_close(struct job_streams *streams)
{
    close_input(streams);
    for (size_t index = 0; index < ARRAY_LENGTH(streams->outputs); index++)
        loop_close_watch(streams->log->loop, &streams->outputs[index].watch);
    wire_writer_clear(&streams->frames);
    close_fd(&streams->terminal);
}

void job_streams_advance(struct job_streams *streams, bool wants_output)
{
    struct loop *loop = streams->log->loop;
    bool broken =
        flow_size(&streams->unread) > 0 && !flow_write(&streams->unread, streams->input.fd);
    bool drained = flow_size(&streams->unread) == 0;
    if (broken || (drained && streams->input_ended))
        close_input(streams);
    else
        loop_watch(loop, &streams->input, drained ? 0 : EPOLLOUT);
    for (size_t index = 0; index < ARRAY_LENGTH(streams->outputs); index++) {
        struct loop_watch *watch = &streams->outputs[index].watch;
        loop_watch(loop, watch, wants_output && watch->fd >= 0 ? EPOLLIN : 0);
    }
}

void job_streams_trim(struct job_streams *streams)
{
    /* Only at twice the size, so that a job that prints little at a time causes little copying. */
    if (streams->frames.size <= 2 * INIT_JOB_BACKLOG)
        return;
    struct wire_reader kept = wire_reader_of(streams->frames.data, streams->frames.size);
    struct wire_reader rest = kept;
    struct frame dropped;
    while (frame_parse(&rest, &dropped) == FRAME_COMPLETE && rest.size >= INIT_JOB_BACKLOG)
        kept = rest;
    wire_consume(&streams->frames, streams->frames.size - kept.size);
}

void job_streams_finish(struct job_streams *streams)
{
    close_input(streams);
    close_fd(&streams->terminal);
    for (size_t index = 0; index < ARRAY_LENGTH(streams->outputs); index++) {
        struct job_output *output = &streams->outputs[index];
        if (output->watch.fd < 0)
            continue;
        /* No more than it can have held, as a background process may keep it full. */
        size_t limit = streams_capacity(output->watch.fd);
        for (size_t total = 0, size = 1; size > 0 && total < limit; total += size)
            size = read_output(output);
        loop_watch(streams->log->loop, &output->watch, 0);
        log_adopt(streams->log, take_fd(&output->watch.fd));
    }
}
