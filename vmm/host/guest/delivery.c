#include "vmm/host/guest/delivery.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/param.h>

#include "vmm/base/io.h"
#include "vmm/base/path.h"
#include "vmm/host/guest/request.h"
#include "vmm/shared/protocol/changes.h"

void delivery_clear(struct delivery *delivery)
{
    wire_writer_clear(&delivery->outbox);
}

/* request_receive withholds two codes, which mean something else to its other callers. */
static bool receive(const struct delivery *delivery, struct wire_writer *buffer,
                    struct frame *frame, struct error *error)
{
    *frame = (struct frame){0};
    if (request_receive(delivery->stream, buffer, frame, error))
        return true;
    struct wire_reader refusal = wire_reader_of(buffer->data, buffer->size);
    uint32_t code = frame->type == INIT_REFUSED && error->code == 0 ? wire_get_u32(&refusal) : 0;
    if (code == EAGAIN || code == EBUSY)
        error->code = (int)code;
    return false;
}

bool delivery_begin(struct delivery *delivery, const struct delivery_options *options,
                    struct error *error)
{
    scoped_writer struct wire_writer payload = request_begin();
    wire_put_u64(&payload, options->identifier);
    wire_put_u8(&payload, options->only_if_idle);
    struct frame frame;
    return request_send(delivery->stream, INIT_BRANCH_DELIVER, &payload, error) &&
           receive(delivery, &payload, &frame, error) && request_check_done(&frame, error);
}

static bool put(struct delivery *delivery, uint32_t type, const struct wire_writer *payload,
                struct error *error)
{
    frame_put(&delivery->outbox, type, payload->data, payload->size);
    if (delivery->outbox.size < CHANGES_BLOCK_SIZE)
        return true;
    if (!io_wait(delivery->stream, POLLIN, 0))
        return request_flush(delivery->stream, &delivery->outbox, error);
    /* A guest that interrupts has a reason to give. */
    scoped_writer struct wire_writer buffer = {0};
    struct frame frame;
    return receive(delivery, &buffer, &frame, error) && request_violated(error);
}

static bool cannot_read(const struct delivery_step *step, struct error *error)
{
    return path_failure("read the new contents of", step->path, error);
}

bool delivery_add(struct delivery *delivery, const struct delivery_step *step,
                  struct blocks *contents, struct error *error)
{
    scoped_writer struct wire_writer target = {0};
    if (step->kind == DELIVERY_SYMLINK) {
        errno = ENAMETOOLONG;
        if (contents->size >= PATH_MAX || !blocks_load(contents, &target))
            return cannot_read(step, error);
    }
    scoped_writer struct wire_writer payload = {0};
    wire_put_u8(&payload, step->kind);
    wire_put_text(&payload, step->path);
    wire_put_u16(&payload, step->permissions);
    wire_put_u64(&payload, step->modified);
    wire_put_u64(&payload, step->expected);
    wire_put_u64(&payload, step->kind == DELIVERY_FILE ? contents->size : 0);
    wire_put_text(&payload, (const char *)target.data);
    delivery->count++;
    if (!put(delivery, INIT_STEP, &payload, error))
        return false;
    while (step->kind == DELIVERY_FILE) {
        if (!blocks_next(contents))
            return cannot_read(step, error);
        if (contents->block.size == 0)
            break;
        payload.size = 0;
        wire_put_u64(&payload, contents->offset);
        wire_put_raw(&payload, contents->block.data, contents->block.size);
        if (!put(delivery, CHANGES_DATA, &payload, error))
            return false;
    }
    return true;
}

bool delivery_finish(struct delivery *delivery, uint64_t *stamps, struct error *error)
{
    frame_put(&delivery->outbox, INIT_DONE, NULL, 0);
    if (!request_flush(delivery->stream, &delivery->outbox, error))
        return false;
    scoped_writer struct wire_writer buffer = {0};
    size_t count = 0;
    for (struct frame frame; receive(delivery, &buffer, &frame, error);) {
        size_t more = frame.payload.size / sizeof *stamps;
        if (frame.type == INIT_DONE && wire_finished(&frame.payload) && count == delivery->count)
            return true;
        /* A full frame each time, so that a guest cannot stretch our patience stamp by stamp. */
        size_t due = MIN(delivery->count - count, INIT_PIECE_SIZE / sizeof *stamps);
        if (frame.type != INIT_BYTES || more == 0 || frame.payload.size != due * sizeof *stamps)
            return request_violated(error);
        for (; more > 0; more--) {
            stamps[count] = wire_get_u64(&frame.payload);
            if (stamps[count++] >= DELIVERY_LOWER_STAMP)
                return request_violated(error);
        }
    }
    return false;
}
