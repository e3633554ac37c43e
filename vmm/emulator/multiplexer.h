/*
 * Many sockets' worth of bytes over one link. Each direction of each stream may have one window
 * of bytes undelivered, and earns credit for more as they are delivered. So the link can always be
 * read, and a stream whose reader stalls holds up nothing else.
 *
 * One end opens streams and the other serves them. Identifiers are not reused, so frames that
 * cross with a close are recognised and dropped. The program must ignore SIGPIPE.
 */
#pragma once

#include "vmm/base/frame.h"
#include "vmm/base/loop.h"

enum {
    MULTIPLEXER_WINDOW = 256 << 10
};

/* Every payload starts with the stream's 32-bit identifier. Lower types are the owner's. */
enum multiplexer_frame {
    MULTIPLEXER_OPEN = 0x100,
    MULTIPLEXER_DATA,   /* the bytes */
    MULTIPLEXER_CREDIT, /* u32 count of bytes */
    MULTIPLEXER_END,    /* no more data in this direction */
    MULTIPLEXER_CLOSE,  /* nor is any more wanted */
};

struct multiplexer_owner {
    void *context;
    /* Takes a frame that belongs to no stream. False if it is malformed. */
    bool (*message)(void *context, struct frame *frame);
    /*
     * NULL at the end that opens streams. Takes the frame with which a new stream starts, and puts
     * a short answer in `reply`. Returns the socket that the stream continues to, or -1 to close.
     */
    int (*serve)(void *context, struct frame *request, struct wire_writer *reply);
};

struct multiplexer;

/* Takes ownership of `link`. */
struct multiplexer *multiplexer_create(struct loop *loop, int link, struct multiplexer_owner owner);
void multiplexer_destroy(struct multiplexer *multiplexer);

/* Takes ownership of a socket, and opens a stream for it. */
void multiplexer_open(struct multiplexer *multiplexer, int socket);

/* Queues a frame for the other owner's `message`, in order with the streams' frames. */
void multiplexer_send(struct multiplexer *multiplexer, uint32_t type,
                      const struct wire_writer *payload);

/*
 * Writes what is queued; call it before each wait for events. False, for good, once the link has
 * ended or has broken the protocol.
 */
bool multiplexer_flush(struct multiplexer *multiplexer, struct error *error);

size_t multiplexer_stream_count(const struct multiplexer *multiplexer);
