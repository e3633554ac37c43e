/*
 * One end of one of a command's channels (vmm/shared/protocol/protocol.h). Shared with guest-init.
 *
 * A sender keeps bytes until they are acknowledged, and a receiver until it has passed them on.
 * The one mechanism gives both back-pressure and a way to carry on over a new connection.
 */
#pragma once

#include <sys/types.h>

#include "vmm/shared/protocol/link.h"
#include "vmm/shared/protocol/protocol.h"

/* Zeroed, it is at the start of its channel. */
struct flow {
    struct wire_writer buffer; /* a sender may append to it */
    size_t head;               /* where in the buffer the kept bytes begin */
    uint64_t offset;           /* of the first kept byte in the channel */
    uint64_t told;             /* the offset sent, or acknowledged, on this connection */
};

void flow_clear(struct flow *flow);

/* The kept bytes. */
size_t flow_size(const struct flow *flow);
const uint8_t *flow_bytes(const struct flow *flow);
void flow_drop(struct flow *flow, size_t size);

/* For senders. */

bool flow_has_room(const struct flow *flow);
/* How many of the kept bytes, at their end, this connection has not been given. */
size_t flow_unsent(const struct flow *flow);
/* Appends the result of one read, and returns as read does. */
ssize_t flow_read(struct flow *flow, int fd);
/* Queues one INIT_DATA if anything is unsent. */
void flow_put_data(struct flow *flow, enum init_channel channel, struct link *link);
/* Drops kept bytes, which then count as sent. */
void flow_forget(struct flow *flow, size_t size);
/* `payload` is past its channel. False if it is malformed or covers bytes that never existed. */
bool flow_take_acknowledgement(struct flow *flow, struct wire_reader *payload);
void flow_restart_sending(struct flow *flow);

/* For receivers. */

/* `payload` is past its channel. False if it is malformed, leaves a gap or exceeds the credit. */
bool flow_take_data(struct flow *flow, struct wire_reader *payload);
/* Passes kept bytes on with one write. False if `fd` will never take any more. */
bool flow_write(struct flow *flow, int fd);
/* Queues an INIT_ACKNOWLEDGE if one is due. A short exchange needs none. */
void flow_put_acknowledgement(struct flow *flow, enum init_channel channel, struct link *link);
void flow_restart_receiving(struct flow *flow);
