/* Frames on a socket, without ever blocking. Shared with guest-init. */
#pragma once

#include "vmm/base/frame.h"

enum {
    /* With this much queued, add no more bulk: what is urgent would wait behind it. */
    LINK_BUSY_SIZE = 16 << 10
};

/* Zeroed, it is empty. */
struct link {
    struct wire_writer inbox;
    size_t parsed; /* of the inbox */
    struct wire_writer outbox;
};

enum link_status {
    LINK_OPEN,
    LINK_CLOSED, /* by the peer */
    LINK_RESET,  /* by the transport: on vsock, the machine was restored */
};

void link_clear(struct link *link);

/* Reads what has arrived, up to a fixed amount. Earlier frames become invalid. */
enum link_status link_receive(struct link *link, int socket);
enum frame_status link_next_frame(struct link *link, struct frame *frame);

/* Queues a frame. `payload` may be NULL for none. */
void link_put(struct link *link, uint32_t type, const struct wire_writer *payload);
/* Sends as much of the queue as the socket takes. */
enum link_status link_flush(struct link *link, int socket);
