#include "vmm/shared/protocol/flow.h"

#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    CHUNK_SIZE = 64 << 10,
    DATA_HEADER_SIZE = sizeof(uint8_t) + sizeof(uint64_t),
    /* A sender's last read may overshoot the window, and then the tail. */
    RECEIVE_LIMIT = INIT_WINDOW + INIT_TAIL_LIMIT + 2 * CHUNK_SIZE,
};

void flow_clear(struct flow *flow)
{
    wire_writer_clear(&flow->buffer);
    *flow = (struct flow){0};
}

size_t flow_size(const struct flow *flow)
{
    return flow->buffer.size - flow->head;
}

const uint8_t *flow_bytes(const struct flow *flow)
{
    return flow->buffer.data ? flow->buffer.data + flow->head : (const uint8_t *)"";
}

void flow_drop(struct flow *flow, size_t size)
{
    flow->head += size;
    flow->offset += size;
    /* Waiting until most of the buffer is dead moves each byte at most once, on average. */
    if (flow->head >= flow_size(flow)) {
        wire_consume(&flow->buffer, flow->head);
        flow->head = 0;
    }
}

bool flow_has_room(const struct flow *flow)
{
    return flow_size(flow) < INIT_WINDOW;
}

size_t flow_unsent(const struct flow *flow)
{
    return flow->offset + flow_size(flow) - flow->told;
}

ssize_t flow_read(struct flow *flow, int fd)
{
    ssize_t size = read(fd, wire_extend(&flow->buffer, CHUNK_SIZE), CHUNK_SIZE);
    flow->buffer.size -= CHUNK_SIZE - MAX(size, 0);
    return size;
}

void flow_put_data(struct flow *flow, enum init_channel channel, struct link *link)
{
    size_t size = MIN(flow_unsent(flow), CHUNK_SIZE);
    if (size == 0)
        return;
    wire_put_u32(&link->outbox, INIT_DATA);
    wire_put_u32(&link->outbox, DATA_HEADER_SIZE + size);
    wire_put_u8(&link->outbox, channel);
    wire_put_u64(&link->outbox, flow->told);
    wire_put_raw(&link->outbox, flow_bytes(flow) + (flow->told - flow->offset), size);
    flow->told += size;
}

void flow_forget(struct flow *flow, size_t size)
{
    flow_drop(flow, size);
    flow->told = MAX(flow->told, flow->offset);
}

bool flow_take_acknowledgement(struct flow *flow, struct wire_reader *payload)
{
    uint64_t offset = wire_get_u64(payload);
    if (!wire_finished(payload) || offset < flow->offset || offset - flow->offset > flow_size(flow))
        return false;
    flow_forget(flow, offset - flow->offset);
    return true;
}

void flow_restart_sending(struct flow *flow)
{
    flow->told = flow->offset;
}

bool flow_take_data(struct flow *flow, struct wire_reader *payload)
{
    uint64_t offset = wire_get_u64(payload);
    uint64_t expected = flow->offset + flow_size(flow);
    if (payload->failed || offset > expected)
        return false;
    size_t repeated = MIN(expected - offset, payload->size);
    if (flow_size(flow) + payload->size - repeated > RECEIVE_LIMIT)
        return false;
    wire_put_raw(&flow->buffer, payload->data + repeated, payload->size - repeated);
    return true;
}

bool flow_write(struct flow *flow, int fd)
{
    ssize_t size = write(fd, flow_bytes(flow), flow_size(flow));
    if (size < 0)
        return errno == EAGAIN || errno == EINTR;
    flow_drop(flow, size);
    return true;
}

void flow_put_acknowledgement(struct flow *flow, enum init_channel channel, struct link *link)
{
    uint64_t threshold = channel == INIT_CHANNEL_SIGNALS ? 1 : INIT_WINDOW / 4;
    if (flow->offset - flow->told < threshold)
        return;
    scoped_writer struct wire_writer payload = {0};
    wire_put_u8(&payload, channel);
    wire_put_u64(&payload, flow->offset);
    link_put(link, INIT_ACKNOWLEDGE, &payload);
    flow->told = flow->offset;
}

void flow_restart_receiving(struct flow *flow)
{
    flow->told = 0;
}
