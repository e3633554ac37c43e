/*
 * A split virtqueue, from the device's side. The guest owns every byte of the rings and may
 * change them at any moment: each descriptor is copied once and then checked. A violation sets
 * `corruption`, after which the queue yields nothing.
 */
#pragma once

#include <linux/virtio_ring.h>

#include "devices/guest_memory.h"
#include "vmm/base/vectors.h"
#include "vmm/base/wire.h"

enum {
    VIRTQUEUE_PART_LIMIT = 1024,
    VIRTQUEUE_BYTE_LIMIT = 256 << 20, /* of one chain; a balloon report is the largest */
};

struct virtqueue {
    /* Chosen by the driver, and frozen while the queue is ready. */
    uint32_t size;
    uint64_t descriptor_address;
    uint64_t available_address;
    uint64_t used_address;

    bool ready;
    bool event_index;
    bool indirect;
    struct guest_memory *memory;
    struct vring ring;
    uint16_t next_available;
    uint16_t next_used;
    uint16_t announced_used; /* next_used when an interrupt was last considered */
    const char *corruption;
};

/* One request. The parts point into guest memory; the writable ones are already marked dirty. */
struct virtqueue_chain {
    uint16_t head;
    struct vectors readable;
    struct vectors writable;
    struct iovec parts[VIRTQUEUE_PART_LIMIT];
};

/* Validates the driver's choices and makes the queue ready. */
bool virtqueue_enable(struct virtqueue *queue, struct guest_memory *memory, uint32_t size_limit,
                      uint64_t features);

/* False if there is no request, in which case the guest will notify of the next. */
bool virtqueue_pop(struct virtqueue *queue, struct virtqueue_chain *chain);

/* For a chain that was popped and not pushed. It is checked afresh, as is `head`. */
bool virtqueue_read_again(struct virtqueue *queue, uint16_t head, struct virtqueue_chain *chain);

/* Leaves the chain just popped for later. */
void virtqueue_unpop(struct virtqueue *queue);

void virtqueue_push(struct virtqueue *queue, uint16_t head, uint32_t written);

/* Whether the guest wants an interrupt for what was pushed since the last call. */
bool virtqueue_wants_interrupt(struct virtqueue *queue);

/* The number of chains ever offered, modulo 2^16. The guest will notify of the next. */
uint16_t virtqueue_watch_offers(struct virtqueue *queue);

void virtqueue_save(const struct virtqueue *queue, struct wire_writer *state);
bool virtqueue_restore(struct virtqueue *queue, struct wire_reader *state,
                       struct guest_memory *memory, uint32_t size_limit, uint64_t features);
