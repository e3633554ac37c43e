/* The guest's side of one virtio device: its memory, its eventfds and a minimal driver. */
#pragma once

#include "tests/unit/unit.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>

#include "devices/virtio/virtio.h"

enum {
    DRIVER_MEMORY_SIZE = 16 << 20,
    DRIVER_QUEUE_SIZE = 32,
};

#define FEATURE(bit) (UINT64_C(1) << (bit))

struct driver_queue {
    struct vring ring;
    uint16_t next_descriptor;
    uint16_t next_used;
};

struct driver {
    struct guest_memory memory;
    struct device_wiring wiring;
    struct device *device; /* set by the test, and destroyed with the driver */
    struct driver_queue queues[VIRTIO_QUEUE_LIMIT];
    uint64_t next_buffer;
    unsigned notes;
    int shortage; /* as last told to `await_room` */
    unsigned faults;
    char fault[256];
};

struct buffer {
    uint8_t *bytes;
    uint32_t size;
    bool writable;
};

void driver_open(struct driver *driver);
void driver_close(struct driver *driver);
#define scoped_driver __attribute__((cleanup(driver_close)))

uint32_t driver_read(struct driver *driver, uint64_t offset);
void driver_write(struct driver *driver, uint64_t offset, uint32_t value);

/* The three stages of start-up, and all of them with the device's every queue. */
void driver_negotiate(struct driver *driver, uint64_t features);
void driver_describe_queue(struct driver *driver, uint32_t queue);
void driver_go(struct driver *driver);
void driver_set_up(struct driver *driver, uint64_t features);
/* Then driver_run, for a device without a thread. */
void driver_start(struct driver *driver, uint64_t features);

/* Guest memory that is used again only after several MiB. `contents` may be NULL. */
struct buffer driver_readable(struct driver *driver, const void *contents, uint32_t size);
struct buffer driver_writable(struct driver *driver, uint32_t size);
uint64_t driver_address(const struct driver *driver, const void *bytes);

/* Both ring the doorbell, if the device asked for that. The second returns the head. */
void driver_offer_head(struct driver *driver, uint32_t queue, uint16_t head);
uint16_t driver_offer(struct driver *driver, uint32_t queue, const struct buffer *buffers,
                      size_t count);

bool driver_take(struct driver *driver, uint32_t queue, struct vring_used_elem *used);

/* Does the work of the device's thread until that would sleep, so a lost wake-up shows. */
void driver_run(struct driver *driver);

/* Whether the device has interrupted since the last call. */
bool driver_interrupted(struct driver *driver);

/* Saves the device and destroys it, losing whatever its eventfds held. */
void driver_unplug(struct driver *driver, struct wire_writer *state);
bool driver_restore(struct driver *driver, const void *state, size_t size, struct error *error);
