#include "devices/virtio/queue.h"

#include <string.h>

static bool corrupt(struct virtqueue *queue, const char *reason)
{
    queue->corruption = reason;
    return false;
}

bool virtqueue_enable(struct virtqueue *queue, struct guest_memory *memory, uint32_t size_limit,
                      uint64_t features)
{
    /* Each ring has flags and an index before its entries, and an event index after them. */
    const uint64_t overhead = 3 * sizeof(uint16_t);
    uint64_t size = queue->size;
    if (size == 0 || size > size_limit || (size & (size - 1)) != 0)
        return corrupt(queue, "a queue has an invalid size");
    if (queue->descriptor_address % VRING_DESC_ALIGN_SIZE != 0 ||
        queue->available_address % VRING_AVAIL_ALIGN_SIZE != 0 ||
        queue->used_address % VRING_USED_ALIGN_SIZE != 0)
        return corrupt(queue, "a ring is misaligned");
    queue->ring = (struct vring){
        .num = queue->size,
        .desc =
            guest_memory_at(memory, queue->descriptor_address, size * sizeof(struct vring_desc)),
        .avail =
            guest_memory_at(memory, queue->available_address, overhead + size * sizeof(uint16_t)),
        .used = guest_memory_at(memory, queue->used_address,
                                overhead + size * sizeof(struct vring_used_elem)),
    };
    if (!queue->ring.desc || !queue->ring.avail || !queue->ring.used)
        return corrupt(queue, "a ring lies outside memory");
    queue->memory = memory;
    queue->event_index = features >> VIRTIO_RING_F_EVENT_IDX & 1;
    queue->indirect = features >> VIRTIO_RING_F_INDIRECT_DESC & 1;
    queue->ready = true;
    return true;
}

/* Acquire: the entries and descriptors that an index covers are read after it. */
static uint16_t load(const uint16_t *field)
{
    return __atomic_load_n(field, __ATOMIC_ACQUIRE);
}

/* Release: the guest sees the data and the used element before the index that covers them. */
static void store(struct virtqueue *queue, uint16_t *field, uint16_t value)
{
    __atomic_store_n(field, value, __ATOMIC_RELEASE);
    guest_memory_mark_dirty(queue->memory, field, sizeof *field);
}

/* Asks for a notification after offer number `seen`, and returns the offers made meanwhile. */
static uint16_t request_notification(struct virtqueue *queue, uint16_t seen)
{
    if (queue->event_index) {
        uint16_t *event = &vring_avail_event(&queue->ring);
        if (load(event) != seen)
            store(queue, event, seen);
        /* Either the guest sees our request, or we see its offer. */
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
    }
    return load(&queue->ring.avail->idx);
}

static bool add_buffer(struct virtqueue *queue, struct virtqueue_chain *chain,
                       const struct vring_desc *descriptor)
{
    bool writable = descriptor->flags & VRING_DESC_F_WRITE;
    size_t count = chain->readable.count + chain->writable.count;
    if (descriptor->len == 0)
        return true;
    void *host = guest_memory_at(queue->memory, descriptor->addr, descriptor->len);
    if (!host)
        return corrupt(queue, "a buffer lies outside memory");
    if (!writable && chain->writable.count > 0)
        return corrupt(queue, "a readable buffer follows a writable one");
    if (chain->readable.size + chain->writable.size + descriptor->len > VIRTQUEUE_BYTE_LIMIT)
        return corrupt(queue, "a request is too large");
    chain->parts[count] = (struct iovec){host, descriptor->len};
    struct vectors *side = writable ? &chain->writable : &chain->readable;
    if (side->count++ == 0)
        side->parts = &chain->parts[count];
    side->size += descriptor->len;
    if (writable)
        guest_memory_mark_dirty(queue->memory, host, descriptor->len);
    return true;
}

static bool read_chain(struct virtqueue *queue, struct virtqueue_chain *chain)
{
    const uint8_t *table = (const uint8_t *)queue->ring.desc;
    uint32_t table_length = queue->size;
    bool may_go_indirect = queue->indirect;
    uint32_t index = chain->head;
    chain->readable = chain->writable = (struct vectors){.parts = chain->parts};

    /* The bound on steps ends loops, and keeps `parts` from overflowing. */
    for (size_t steps = 0; steps < VIRTQUEUE_PART_LIMIT; steps++) {
        if (index >= table_length)
            return corrupt(queue, "a descriptor index is out of range");
        struct vring_desc descriptor;
        memcpy(&descriptor, table + index * sizeof descriptor, sizeof descriptor);
        /* Forbids the compiler to read a field from guest memory a second time. */
        __asm__ volatile("" : "+m"(descriptor) : : "memory");

        if (descriptor.flags & VRING_DESC_F_INDIRECT) {
            table = guest_memory_at(queue->memory, descriptor.addr, descriptor.len);
            table_length = descriptor.len / sizeof descriptor;
            if (!may_go_indirect || (descriptor.flags & VRING_DESC_F_NEXT) || !table ||
                descriptor.len % sizeof descriptor != 0)
                return corrupt(queue, "an indirect table is invalid");
            may_go_indirect = false;
            index = 0;
            continue;
        }
        if (!add_buffer(queue, chain, &descriptor))
            return false;
        if (!(descriptor.flags & VRING_DESC_F_NEXT))
            return true;
        index = descriptor.next;
    }
    return corrupt(queue, "a descriptor chain loops or is too long");
}

bool virtqueue_pop(struct virtqueue *queue, struct virtqueue_chain *chain)
{
    if (!queue->ready || queue->corruption)
        return false;
    uint16_t offered = load(&queue->ring.avail->idx);
    if (offered == queue->next_available)
        offered = request_notification(queue, offered);
    if (offered == queue->next_available)
        return false;
    if ((uint16_t)(offered - queue->next_available) > queue->size)
        return corrupt(queue, "more requests are offered than the queue holds");
    chain->head = load(&queue->ring.avail->ring[queue->next_available++ % queue->size]);
    return read_chain(queue, chain);
}

bool virtqueue_read_again(struct virtqueue *queue, uint16_t head, struct virtqueue_chain *chain)
{
    chain->head = head;
    return queue->ready && !queue->corruption && read_chain(queue, chain);
}

void virtqueue_unpop(struct virtqueue *queue)
{
    queue->next_available--;
}

void virtqueue_push(struct virtqueue *queue, uint16_t head, uint32_t written)
{
    struct vring_used_elem *element = &queue->ring.used->ring[queue->next_used % queue->size];
    *element = (struct vring_used_elem){.id = head, .len = written};
    guest_memory_mark_dirty(queue->memory, element, sizeof *element);
    store(queue, &queue->ring.used->idx, ++queue->next_used);
}

bool virtqueue_wants_interrupt(struct virtqueue *queue)
{
    uint16_t previous = queue->announced_used;
    if (!queue->ready || previous == queue->next_used)
        return false;
    queue->announced_used = queue->next_used;
    /* Either the guest sees the new index, or we see its request for an interrupt. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (!queue->event_index)
        return !(load(&queue->ring.avail->flags) & VRING_AVAIL_F_NO_INTERRUPT);
    return vring_need_event(load(&vring_used_event(&queue->ring)), queue->next_used, previous);
}

uint16_t virtqueue_watch_offers(struct virtqueue *queue)
{
    return queue->ready ? request_notification(queue, load(&queue->ring.avail->idx)) : 0;
}

void virtqueue_save(const struct virtqueue *queue, struct wire_writer *state)
{
    wire_put_u32(state, queue->size);
    wire_put_u64(state, queue->descriptor_address);
    wire_put_u64(state, queue->available_address);
    wire_put_u64(state, queue->used_address);
    wire_put_u16(state, queue->next_available);
    wire_put_u16(state, queue->next_used);
    wire_put_u8(state, queue->ready);
}

bool virtqueue_restore(struct virtqueue *queue, struct wire_reader *state,
                       struct guest_memory *memory, uint32_t size_limit, uint64_t features)
{
    queue->size = wire_get_u32(state);
    queue->descriptor_address = wire_get_u64(state);
    queue->available_address = wire_get_u64(state);
    queue->used_address = wire_get_u64(state);
    queue->next_available = wire_get_u16(state);
    queue->next_used = queue->announced_used = wire_get_u16(state);
    return !wire_get_u8(state) || virtqueue_enable(queue, memory, size_limit, features);
}
