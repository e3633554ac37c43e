/* Messages on a byte stream: a 32-bit type, a 32-bit payload size, and the payload. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/base/wire.h"

enum {
    FRAME_HEADER_SIZE = 8,
    FRAME_PAYLOAD_LIMIT = 4 << 20, /* above the largest argument list that Linux accepts */
};

struct frame {
    uint32_t type;
    struct wire_reader payload; /* borrows from the buffer it was received into */
};

/* Appends one frame to `output`. */
void frame_put(struct wire_writer *output, uint32_t type, const void *payload, size_t size);

enum frame_status {
    FRAME_COMPLETE,
    FRAME_INCOMPLETE,
    FRAME_TOO_LARGE
};

/* Takes one frame off the front of `input`, which is left alone unless the frame is complete. */
enum frame_status frame_parse(struct wire_reader *input, struct frame *frame);

/* Blocking. `payload` may be NULL for none. */
bool frame_send(int fd, uint32_t type, const struct wire_writer *payload, struct error *error);

/*
 * Blocking; replaces the contents of `buffer`, and reads nothing past the frame. The whole frame
 * must arrive within `milliseconds` (negative: no limit), or the error's code is ETIMEDOUT.
 * The end of the stream has the code EPIPE.
 */
bool frame_receive(int fd, int milliseconds, struct wire_writer *buffer, struct frame *frame,
                   struct error *error);
