/* Only the framing and the size are checked here. vmm/host/branch/overlay.c checks the rest. */
#include <string.h>
#include <sys/param.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"
#include "vmm/base/frame.h"
#include "vmm/base/io.h"
#include "vmm/base/units.h"
#include "vmm/host/guest/request.h"
#include "vmm/shared/protocol/changes.h"

enum {
    /* For the whole list, so that a guest gains little by sending it drop by drop. */
    PATIENCE_MILLISECONDS = 5 * 60 * 1000,
    BYTES_THAT_EARN_A_MILLISECOND = 128,
    MOST_EARNED_MILLISECONDS = 55 * 60 * 1000,
    SHOWN_LIMIT = 1024, /* bytes of the sender's text in a message */
    STAMPS_PER_FRAME = CHANGES_BLOCK_SIZE / sizeof(uint64_t),
};

bool changes_ask(int socket, const struct changes_wish *wish, struct error *error)
{
    scoped_writer struct wire_writer outbox = {0};
    scoped_writer struct wire_writer payload = {0};
    for (size_t index = 0; index < wish->known_count; payload.size = 0) {
        for (size_t end = MIN(index + STAMPS_PER_FRAME, wish->known_count); index < end; index++)
            wire_put_u64(&payload, wish->known[index]);
        frame_put(&outbox, CHANGES_KNOWN, payload.data, payload.size);
        if (outbox.size >= CHANGES_BLOCK_SIZE && !request_flush(socket, &outbox, error))
            return false;
    }
    for (size_t index = 0; index < wish->paths.count; index++, payload.size = 0) {
        wire_put_text(&payload, wish->paths.items[index]);
        frame_put(&outbox, CHANGES_WANTED, payload.data, payload.size);
    }
    frame_put(&outbox, CHANGES_END, NULL, 0);
    return request_flush(socket, &outbox, error);
}

static bool report_failure(struct frame *frame, struct error *error)
{
    const char *text = wire_get_text(&frame->payload);
    scoped_free char *printable = text_printable(text, strnlen(text, SHOWN_LIMIT), false);
    return failure(error, "the sandbox could not list its changes: %s", printable);
}

bool changes_receive(int socket, int spool, uint64_t limit, int64_t early_deadline,
                     struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    scoped_writer struct wire_writer pending = {0};
    uint64_t total = 0;
    const int64_t deadline = clock_milliseconds() + PATIENCE_MILLISECONDS;
    for (struct frame frame = {0}; frame.type != CHANGES_END;) {
        int64_t earned = MIN(total / BYTES_THAT_EARN_A_MILLISECOND, MOST_EARNED_MILLISECONDS);
        int64_t left = MIN((early_deadline ?: deadline + earned) - clock_milliseconds(),
                           PATIENCE_MILLISECONDS);
        if (left <= 0)
            return failure(
                error, "the sandbox takes too long to list its changes; pause it, and try again");
        if (!frame_receive(socket, (int)left, &buffer, &frame, error))
            return failure_within(error, "the sandbox's list of changes was cut short");
        if (frame.type < CHANGES_FILE || frame.type == CHANGES_FAILED ||
            (frame.type > CHANGES_STATE && frame.type != CHANGES_DOUBT &&
             frame.type != CHANGES_ANCHORED_DIRECTORY))
            return report_failure(&frame, error);
        total += FRAME_HEADER_SIZE + frame.payload.size;
        if (total > limit)
            return failure(error,
                           "the changes come to more than %s; delete some in the sandbox, or "
                           "fetch what you need with `cordon cp`",
                           units_format_size(limit).text);
        frame_put(&pending, frame.type, frame.payload.data, frame.payload.size);
        if (pending.size < CHANGES_BLOCK_SIZE && frame.type != CHANGES_END)
            continue;
        if (!io_write(spool, pending.data, pending.size, error))
            return failure_within(error, "cannot store the changes");
        pending.size = 0;
    }
    return true;
}
