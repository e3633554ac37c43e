#include "vmm/guest/request.h"

#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"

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

static bool await(int stream, bool *changed, struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    struct frame frame;
    if (!frame_receive(stream, REQUEST_PATIENCE_MILLISECONDS, &buffer, &frame, error))
        return failure_within(error, "the guest did not answer");
    if (frame.type == INIT_FAILED)
        return request_refused(&frame.payload, error);
    if (changed)
        *changed = frame.type == INIT_CHANGED;
    bool expected = frame.type == INIT_DONE || (changed && *changed);
    return (expected && wire_finished(&frame.payload)) || request_violated(error);
}

bool request_await(int stream, struct error *error)
{
    return await(stream, NULL, error);
}

bool request_ask(int stream, enum init_message type, const struct wire_writer *payload,
                 bool *changed, struct error *error)
{
    if (!frame_send(stream, type, payload, error))
        return failure_within(error, "cannot reach the guest");
    return await(stream, changed, error);
}

bool request_exchange(int stream, enum init_message type, const struct wire_writer *payload,
                      struct error *error)
{
    return request_ask(stream, type, payload, NULL, error);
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
