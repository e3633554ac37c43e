#include "guest-init/job_requests.h"

#include <stdlib.h>
#include <unistd.h>

#include "guest-init/job.h"
#include "guest-init/system/replies.h"
#include "vmm/base/cleanup.h"

static void clear_request(struct job_request *request)
{
    text_list_clear(&request->spawn.arguments);
    text_list_clear(&request->spawn.environment);
}

static struct winsize get_size(struct wire_reader *payload)
{
    struct winsize size = {0};
    size.ws_row = wire_get_u16(payload);
    size.ws_col = wire_get_u16(payload);
    return size;
}

static bool start(struct connection *connection, struct wire_reader *payload, struct error *error)
{
    scoped(clear_request) struct job_request request = {0};
    struct spawn_request *spawn = &request.spawn;
    uint64_t time = wire_get_u64(payload);
    uint8_t flags = wire_get_u8(payload);
    spawn->terminal = flags & INIT_JOB_TERMINAL;
    request.open_input = flags & INIT_JOB_OPEN_INPUT;
    spawn->size = get_size(payload);
    request.timeout_milliseconds = wire_get_u64(payload);
    spawn->user = wire_get_text(payload);
    const char *substitute = wire_get_text(payload);
    wire_get_text_list(payload, &spawn->environment);
    request.description = *payload;
    request.tag = wire_get_text(payload);
    spawn->directory = wire_get_text(payload);
    wire_get_text_list(payload, &spawn->arguments);
    wire_get_text_list(payload, &spawn->environment);
    spawn->has_workspace = mounts_have_workspace(&connection->server->mounts);
    if (!wire_finished(payload) || spawn->arguments.count == 0)
        return replies_malformed(error);
    char **program = &spawn->arguments.items[0];
    if (*substitute && access(*program, F_OK) < 0) {
        free(*program);
        *program = text_copy(substitute);
    }
    identity_correct_clock(time);
    return job_start(connection, &request, error);
}

static bool serve_one(struct connection *connection, struct frame *frame, struct error *error)
{
    struct wire_reader *payload = &frame->payload;
    pid_t process = (pid_t)wire_get_u32(payload);
    const char *tag = wire_get_text(payload);
    struct wire_reader input =
        frame->type == INIT_JOB_INPUT ? wire_get_bytes(payload) : (struct wire_reader){0};
    uint8_t signal = frame->type == INIT_JOB_SIGNAL ? wire_get_u8(payload) : 0;
    struct winsize size = frame->type == INIT_JOB_RESIZE ? get_size(payload) : (struct winsize){0};
    if (!wire_finished(payload))
        return replies_malformed(error);
    struct job *job =
        job_find(connection->server, process, tag, frame->type == INIT_JOB_FOLLOW, error);
    if (!job)
        return false;
    switch (frame->type) {
    case INIT_JOB_FOLLOW:
        job_follow(job, connection);
        return true;
    case INIT_JOB_INPUT:
        return job_feed(job, connection, input, error);
    case INIT_JOB_END_INPUT:
        return job_end_input(job, error) && replies_done(connection);
    case INIT_JOB_SIGNAL:
        job_signal(job, signal);
        return replies_done(connection);
    default:
        return job_resize(job, &size, error) && replies_done(connection);
    }
}

static bool serve(struct connection *connection, struct frame *frame, struct error *error)
{
    if (frame->type == INIT_JOB_START)
        return start(connection, &frame->payload, error);
    if (frame->type != INIT_JOB_LIST)
        return serve_one(connection, frame, error);
    jobs_describe(connection->server, &connection->link);
    return replies_done(connection);
}

void job_requests_serve(struct connection *connection, struct frame *frame)
{
    struct error error;
    if (!serve(connection, frame, &error))
        job_refuse(connection, &error);
}
