/* Frames (vmm/base/frame.h) of any size on a stream, read ahead so that small ones are cheap. */
#pragma once

#include "vmm/base/frame.h"

struct conduit {
    int fd; /* borrowed */
    struct wire_writer inbox;
    size_t taken;
};

void conduit_clear(struct conduit *conduit);

/*
 * A `deadline` is by clock_milliseconds, or 0 for none, and needs a non-blocking descriptor. When
 * it passes the error's code is ETIMEDOUT. The end of the stream has the code EPIPE.
 */

/* Only on a socket. */
bool conduit_send(const struct conduit *conduit, uint32_t type, const struct wire_writer *payload,
                  int64_t deadline, struct error *error);

/* The payload, of at most `limit` bytes, lasts until the next call. */
bool conduit_receive(struct conduit *conduit, size_t limit, int64_t deadline, struct frame *frame,
                     struct error *error);

/* Whether conduit_receive would have to read. */
bool conduit_is_drained(const struct conduit *conduit);
