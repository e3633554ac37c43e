#include "vmm/host/guest/files.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/io.h"
#include "vmm/host/guest/request.h"

enum {
    /* Above what a watcher keeps. */
    COLLECTION_LIMIT = 8 << 20
};

static struct wire_writer begin(const struct guest_place *place)
{
    struct wire_writer payload = request_begin();
    wire_put_text(&payload, place->user);
    wire_put_u8(&payload, place->privileged);
    wire_put_text(&payload, place->path);
    return payload;
}

static bool is_done(const struct frame *frame)
{
    return frame->type == INIT_DONE && wire_finished(&frame->payload);
}

/* Sends a frame whose answer describes a file. */
static bool ask_for_file(int stream, enum init_message type, const struct wire_writer *payload,
                         struct guest_file *file, struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    struct frame frame;
    return request_send(stream, type, payload, error) &&
           request_receive(stream, &buffer, &frame, error) &&
           ((frame.type == INIT_FILE && guest_file_decode(&frame.payload, file)) ||
            request_violated(error));
}

bool guest_file_stat(int stream, const struct guest_place *place, struct guest_file *file,
                     struct error *error)
{
    scoped_writer struct wire_writer payload = begin(place);
    return ask_for_file(stream, INIT_FILE_STAT, &payload, file, error);
}

bool guest_file_list(int stream, const struct guest_place *place, uint32_t depth,
                     guest_file_visitor *visit, void *context, struct error *error)
{
    scoped_writer struct wire_writer payload = begin(place);
    wire_put_u32(&payload, depth);
    if (!request_send(stream, INIT_FILE_LIST, &payload, error))
        return false;
    struct frame frame;
    int64_t deadline = request_deadline();
    for (size_t count = 0; request_receive_by(stream, deadline, &payload, &frame, error); count++) {
        if (is_done(&frame))
            return true;
        scoped_guest_file struct guest_file file = {0};
        if (count == INIT_LISTING_LIMIT || frame.type != INIT_FILE ||
            !guest_file_decode(&frame.payload, &file))
            return request_violated(error);
        if (!visit(context, &file))
            return true;
    }
    return false;
}

bool guest_file_make_directory(int stream, const struct guest_place *place, struct guest_file *made,
                               struct error *error)
{
    scoped_writer struct wire_writer payload = begin(place);
    return ask_for_file(stream, INIT_FILE_MAKE_DIRECTORY, &payload, made, error);
}

bool guest_file_move(int stream, const struct guest_place *source, const char *destination,
                     struct guest_file *moved, struct error *error)
{
    scoped_writer struct wire_writer payload = begin(source);
    wire_put_text(&payload, destination);
    return ask_for_file(stream, INIT_FILE_MOVE, &payload, moved, error);
}

bool guest_file_remove(int stream, const struct guest_place *place, struct error *error)
{
    scoped_writer struct wire_writer payload = begin(place);
    return request_exchange(stream, INIT_FILE_REMOVE, &payload, error);
}

bool guest_file_open_reading(int stream, const struct guest_place *place, uint64_t offset,
                             struct guest_file *file, struct error *error)
{
    scoped_writer struct wire_writer payload = begin(place);
    wire_put_u64(&payload, offset);
    return ask_for_file(stream, INIT_FILE_READ, &payload, file, error);
}

bool guest_file_read(int stream, struct wire_writer *bytes, struct error *error)
{
    struct frame frame;
    return request_receive(stream, bytes, &frame, error) &&
           (is_done(&frame) ||
            (frame.type == INIT_BYTES && bytes->size > 0 && bytes->size <= INIT_PIECE_SIZE) ||
            request_violated(error));
}

bool guest_file_open_writing(int stream, const struct guest_place *place,
                             const struct text_list *metadata, struct error *error)
{
    size_t total = 0;
    for (size_t index = 0; metadata && index < metadata->count; index++)
        total += strlen(metadata->items[index]);
    if (total > INIT_METADATA_LIMIT)
        return refusal(error, EINVAL,
                       "a file's metadata may take %d bytes; keep the rest in a file",
                       INIT_METADATA_LIMIT);
    scoped_writer struct wire_writer payload = begin(place);
    wire_put_text_list(&payload, metadata ?: &(struct text_list){0});
    return request_exchange(stream, INIT_FILE_WRITE, &payload, error);
}

bool guest_file_write(int stream, const void *bytes, size_t size, struct error *error)
{
    scoped_writer struct wire_writer piece = {0};
    for (size_t sent = 0; sent < size; sent += piece.size) {
        /* A guest that interrupts has a reason to give, such as a full disk. */
        if (io_wait(stream, POLLIN, 0))
            return request_conclude(stream, error) && request_violated(error);
        piece.size = 0;
        wire_put_raw(&piece, (const uint8_t *)bytes + sent, MIN(size - sent, INIT_PIECE_SIZE));
        if (!request_send(stream, INIT_BYTES, &piece, error))
            return false;
    }
    return true;
}

bool guest_file_finish(int stream, struct guest_file *written, struct error *error)
{
    return ask_for_file(stream, INIT_DONE, NULL, written, error);
}

bool guest_watch_open(int stream, const struct guest_place *place, bool recursive, uint64_t watcher,
                      struct error *error)
{
    scoped_writer struct wire_writer payload = begin(place);
    wire_put_u8(&payload, recursive);
    wire_put_u64(&payload, watcher);
    return request_exchange(stream, INIT_FILE_WATCH, &payload, error);
}

static bool decode_change(struct frame *frame, struct guest_change *change, struct error *error)
{
    uint8_t kind = wire_get_u8(&frame->payload);
    const char *name = wire_get_text(&frame->payload);
    if (frame->type != INIT_FILE_CHANGE || kind >= GUEST_CHANGE_KIND_COUNT ||
        strlen(name) > PATH_MAX + NAME_MAX)
        return request_violated(error);
    change->kind = kind;
    change->name = text_copy(name);
    return wire_finished(&frame->payload) || guest_file_decode(&frame->payload, &change->file) ||
           request_violated(error);
}

bool guest_watch_next(int stream, struct guest_change *change, struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    struct frame frame;
    return request_receive(stream, &buffer, &frame, error) && decode_change(&frame, change, error);
}

bool guest_watcher_collect(int stream, uint64_t watcher, bool remove, guest_change_visitor *visit,
                           void *context, struct error *error)
{
    scoped_writer struct wire_writer payload = request_begin();
    wire_put_u64(&payload, watcher);
    wire_put_u8(&payload, remove);
    if (!request_send(stream, INIT_FILE_COLLECT, &payload, error))
        return false;
    struct frame frame;
    int64_t deadline = request_deadline();
    for (size_t total = 0; request_receive_by(stream, deadline, &payload, &frame, error);) {
        if (is_done(&frame))
            return true;
        total += FRAME_HEADER_SIZE + payload.size;
        if (total > COLLECTION_LIMIT)
            return request_violated(error);
        scoped_guest_change struct guest_change change = {0};
        if (!decode_change(&frame, &change, error))
            return false;
        if (visit)
            visit(context, &change);
    }
    return false;
}
