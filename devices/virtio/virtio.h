/*
 * The core that every virtio device shares: the virtio-mmio registers, and a thread.
 *
 * A device's code runs only on that thread, under one lock, and never holds a request's buffers
 * between callbacks. So taking the lock is all that quiescing needs, and the rings are the whole
 * state of the requests in flight, but for the heads of those that a device has put off.
 */
#pragma once

#include <pthread.h>

#include "devices/device.h"
#include "devices/virtio/queue.h"
#include "vmm/base/loop.h"

enum {
    VIRTIO_QUEUE_LIMIT = 3,
    VIRTIO_CONFIG_LIMIT = 64,
    VIRTIO_WINDOW_SIZE = 4096,
    /* Requests served before the device's other queues and events get a turn. */
    VIRTIO_PASS_BUDGET = 256,
};

struct virtio;

/* Every function but `serve` is optional. */
struct virtio_type {
    const char *name;
    size_t size; /* of the device's own structure */
    uint32_t identifier;
    uint32_t queue_count;
    uint32_t queue_size;
    /* Does what work there is. Called after any event in the device's loop. */
    void (*serve)(struct virtio *virtio);
    void (*reset)(struct virtio *virtio);
    void (*save)(struct virtio *virtio, struct wire_writer *state);
    bool (*restore)(struct virtio *virtio, struct wire_reader *state, struct error *error);
    void (*release)(struct virtio *virtio);
};

/* The first member of a virtio device's own structure. */
struct virtio {
    struct device device;
    const struct virtio_type *type;
    struct device_wiring wiring;
    uint64_t offered_features;
    uint8_t config[VIRTIO_CONFIG_LIMIT]; /* filled at creation, then constant */

    /* Registers. `interrupt_status` is atomic, so that interrupts never wait for a request. */
    uint32_t interrupt_status;
    uint32_t status;
    uint32_t device_feature_word;
    uint32_t driver_feature_word;
    uint32_t selected_queue;
    uint64_t driver_features;
    struct virtqueue queues[VIRTIO_QUEUE_LIMIT];
    bool reset_pending;

    pthread_mutex_t lock;
    pthread_mutex_t turnstile; /* held by whoever is next in line for `lock` */
    uint32_t waiting;          /* atomic: how many threads want `lock` */
    pthread_t thread;
    bool started;
    bool quiesced;
    bool stopping;
    struct loop loop;
    struct loop_watch doorbell;
    struct virtqueue_chain chain; /* the request in hand */
};

/* Allocates `type->size` zeroed bytes that begin with a prepared struct virtio. */
void *virtio_create(const struct virtio_type *type, uint64_t features,
                    const struct device_wiring *wiring, struct error *error);

/*
 * A fair lock: a waiter gets it once the request in hand is answered. A plain mutex would not do,
 * since a guest can lay out its rings so that each answer offers another request.
 */
void virtio_lock(struct virtio *virtio);
void virtio_unlock(struct virtio *virtio);

/* Takes the next request of a queue into `virtio->chain`, if the driver is running. */
bool virtio_pop(struct virtio *virtio, uint32_t queue);

/*
 * Answers requests within the budget. `answer` returns the number of bytes that it wrote, or
 * VIRTIO_ANSWER_LATER if it has kept the chain's head, which is then part of the device's state.
 * VIRTIO_ANSWER_NOT_YET leaves the request in the ring, ahead of the rest, until the next `serve`.
 */
#define VIRTIO_ANSWER_LATER UINT32_MAX
#define VIRTIO_ANSWER_NOT_YET (UINT32_MAX - 1)
void virtio_serve_queue(struct virtio *virtio, uint32_t queue,
                        uint32_t (*answer)(struct virtio *, struct virtqueue_chain *));

/* Arranges for `serve` to be called again. */
void virtio_wake(struct virtio *virtio);

/* One turn of the device's thread, without waiting. The caller holds the lock. */
void virtio_step(struct virtio *virtio);
