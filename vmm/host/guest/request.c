#include "vmm/host/guest/request.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"
#include "vmm/host/guest/stall.h"

enum {
    REFUSAL_LIMIT = 1024
};

struct wire_writer request_begin(void)
{
    struct wire_writer payload = {0};
    wire_put_u32(&payload, INIT_VERSION);
    return payload;
}

void request_put_time(struct wire_writer *payload)
{
    wire_put_u64(payload, clock_nanoseconds(CLOCK_REALTIME));
}

/* The guest must not pass for paused or gone, which callers tell by other codes. */
static int admissible_code(uint32_t code)
{
    static const int admissible[] = {EACCES, EDQUOT, EEXIST,       EINVAL, EISDIR,  ELOOP,
                                     EMFILE, ENOENT, ENAMETOOLONG, ENOSPC, ENOTDIR, ENOTEMPTY,
                                     EPERM,  EROFS,  EOPNOTSUPP,   ESRCH,  EUSERS,  EXDEV};
    for (size_t index = 0; index < ARRAY_LENGTH(admissible); index++) {
        if (code == (uint32_t)admissible[index])
            return admissible[index];
    }
    return 0;
}

static bool connection_broke(struct error *error)
{
    return refusal(error, EPIPE,
                   "the connection to the sandbox broke; it was probably paused, rolled back or "
                   "removed");
}

int64_t request_deadline(void)
{
    return clock_milliseconds() + REQUEST_PATIENCE_MILLISECONDS;
}

bool request_receive(int stream, struct wire_writer *buffer, struct frame *frame,
                     struct error *error)
{
    return request_receive_by(stream, request_deadline(), buffer, frame, error);
}

bool request_receive_by(int stream, int64_t deadline, struct wire_writer *buffer,
                        struct frame *frame, struct error *error)
{
    if (!stall_wait(stream, POLLIN, deadline, error))
        return false;
    if (!frame_receive(stream, (int)MAX(deadline - clock_milliseconds(), 0), buffer, frame, error))
        return error->code == EPIPE ? connection_broke(error)
                                    : failure_within(error, "the guest did not answer");
    if (frame->type != INIT_REFUSED && frame->type != INIT_FAILED)
        return true;
    uint32_t code = frame->type == INIT_REFUSED ? wire_get_u32(&frame->payload) : 0;
    request_refused(&frame->payload, error);
    error->code = admissible_code(code);
    return false;
}

bool request_send(int stream, enum init_message type, const struct wire_writer *payload,
                  struct error *error)
{
    if (payload && payload->size > FRAME_PAYLOAD_LIMIT)
        return refusal(error, EINVAL, "the request is too long; pass data in a file");
    scoped_writer struct wire_writer output = {0};
    frame_put(&output, type, payload ? payload->data : NULL, payload ? payload->size : 0);
    return request_flush(stream, &output, error);
}

bool request_flush(int stream, struct wire_writer *frames, struct error *error)
{
    /* Not frame_send, which would wait for ever on a guest that does not read. */
    for (size_t sent = 0; sent < frames->size;) {
        ssize_t size =
            send(stream, frames->data + sent, frames->size - sent, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (size < 0 && errno != EAGAIN && errno != EINTR)
            return connection_broke(error);
        if (size < 0 && !stall_wait(stream, POLLOUT, request_deadline(), error))
            return false;
        sent += MAX(size, 0);
    }
    frames->size = 0;
    return true;
}

bool request_conclude(int stream, struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    struct frame frame;
    return request_receive(stream, &buffer, &frame, error) && request_check_done(&frame, error);
}

bool request_exchange(int stream, enum init_message type, const struct wire_writer *payload,
                      struct error *error)
{
    return request_send(stream, type, payload, error) && request_conclude(stream, error);
}

bool request_check_done(const struct frame *frame, struct error *error)
{
    return (frame->type == INIT_DONE && wire_finished(&frame->payload)) || request_violated(error);
}

bool request_refused(struct wire_reader *payload, struct error *error)
{
    const char *text = wire_get_text(payload);
    if (!wire_finished(payload))
        return request_violated(error);
    scoped_free char *printable = text_printable(text, strnlen(text, REFUSAL_LIMIT), false);
    return failure(error, "%s", printable);
}

bool request_violated(struct error *error)
{
    return failure(error, "the guest broke Cordon's protocol; roll the sandbox back or remove it");
}
