/*
 * Decodes a guest's account of its changes into records of one size. Whether they make a tree, and
 * one within the limits, is for vmm/host/branch/overlay.c to judge.
 */
#include "vmm/shared/protocol/changes.h"

#include <errno.h>
#include <string.h>

#include "vmm/base/io.h"
#include "vmm/confined/review/answers.h"

enum {
    SHOWN_LIMIT = 1024, /* bytes of the guest's text in a message */
    NANOSECONDS_PER_SECOND = 1000000000,
};

struct decoder {
    struct conduit guest;
    int socket;
    struct wire_writer outbox;
};

static void decoder_clear(struct decoder *decoder)
{
    close_fd(&decoder->guest.fd);
    conduit_clear(&decoder->guest);
    wire_writer_clear(&decoder->outbox);
}

static bool flush(struct decoder *decoder, struct error *error)
{
    size_t size = decoder->outbox.size;
    decoder->outbox.size = 0;
    return io_write(decoder->socket, decoder->outbox.data, size, error);
}

static bool receive(struct decoder *decoder, struct frame *frame, struct error *error)
{
    if (conduit_is_drained(&decoder->guest) && !flush(decoder, error))
        return false;
    if (!conduit_receive(&decoder->guest, FRAME_PAYLOAD_LIMIT, 0, frame, error))
        return failure_within(error, "the sandbox's list of changes was cut short");
    if ((frame->type >= CHANGES_FILE && frame->type <= CHANGES_STATE &&
         frame->type != CHANGES_FAILED) ||
        frame->type == CHANGES_DOUBT || frame->type == CHANGES_ANCHORED_DIRECTORY)
        return true;
    return failure(error, "the sandbox could not list its changes: %.*s", SHOWN_LIMIT,
                   wire_get_text(&frame->payload));
}

/* Returns the target of a link, or NULL if the payload is malformed. */
static const char *decode_entry(struct wire_reader *payload, struct reader_entry *entry)
{
    const char *name = wire_get_text(payload);
    struct timespec modified;
    entry->permissions = wire_get_u16(payload);
    entry->size = wire_get_u64(payload);
    modified.tv_sec = (time_t)wire_get_u64(payload);
    modified.tv_nsec = wire_get_u32(payload);
    const char *target = wire_get_text(payload);
    if (payload->size > 0) {
        entry->stamp = wire_get_u64(payload);
        entry->is_racy = !wire_get_u8(payload);
    }
    if (payload->size > 0)
        entry->changed = (int64_t)wire_get_u64(payload);
    if (modified.tv_nsec >= NANOSECONDS_PER_SECOND || strlen(name) >= sizeof entry->name)
        return NULL;
    entry->modified = item_time_of(modified);
    memcpy(entry->name, name, strlen(name));
    return entry->type == CHANGES_SYMLINK ? target : "";
}

static bool put_entry(struct decoder *decoder, struct frame *frame, struct error *error)
{
    struct reader_entry entry = {0};
    if (frame->type == CHANGES_DOUBT) {
        entry.doubt = wire_get_u8(&frame->payload);
        if (!wire_finished(&frame->payload))
            return failure(error, READER_MALFORMED);
        if (!receive(decoder, frame, error))
            return false;
    }
    entry.type = frame->type;
    bool ends = frame->type == CHANGES_CLOSE || frame->type == CHANGES_END;
    const char *target = ends ? "" : decode_entry(&frame->payload, &entry);
    if (!target || !wire_finished(&frame->payload) || strlen(target) >= PATH_MAX)
        return failure(error, READER_MALFORMED);
    wire_put_u32(&decoder->outbox, READER_ENTRY);
    wire_put_u32(&decoder->outbox, sizeof entry + strlen(target));
    wire_put_raw(&decoder->outbox, &entry, sizeof entry);
    wire_put_raw(&decoder->outbox, target, strlen(target));
    return true;
}

static bool put_state(struct decoder *decoder, struct frame *frame, struct error *error)
{
    struct reader_state state = {0};
    if (frame->type == CHANGES_STATE) {
        state.delivery = wire_get_u64(&frame->payload);
        state.user = wire_get_u32(&frame->payload);
        state.group = wire_get_u32(&frame->payload);
        if (!wire_finished(&frame->payload))
            return failure(error, READER_MALFORMED);
    }
    frame_put(&decoder->outbox, READER_ANSWER, &state, sizeof state);
    return frame->type != CHANGES_STATE || receive(decoder, frame, error);
}

static bool decode(struct decoder *decoder, struct error *error)
{
    struct frame frame;
    if (!receive(decoder, &frame, error) || !put_state(decoder, &frame, error))
        return false;
    for (;;) {
        if (frame.type == CHANGES_DATA)
            frame_put(&decoder->outbox, READER_BLOCK, frame.payload.data, frame.payload.size);
        else if (!put_entry(decoder, &frame, error))
            return false;
        if (frame.type == CHANGES_END)
            return true;
        if (!receive(decoder, &frame, error))
            return false;
    }
}

bool answer_changes(int socket, int account, struct error *error)
{
    scoped(decoder_clear) struct decoder decoder = {.guest.fd = account, .socket = socket};
    if (!decode(&decoder, error)) {
        scoped_writer struct wire_writer payload = {0};
        wire_put_u8(&payload, error->code == EPIPE);
        wire_put_text(&payload, error->message);
        frame_put(&decoder.outbox, READER_FAILURE, payload.data, payload.size);
    }
    return flush(&decoder, error);
}
