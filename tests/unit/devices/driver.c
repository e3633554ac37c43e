#include "tests/unit/devices/driver.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

enum {
    RINGS_SIZE = 4 * GUEST_PAGE_SIZE,
    FIRST_BUFFER = 1 << 20,
    STEP_LIMIT = 10000,
};

static void note(void *context, const char *message)
{
    (void)message;
    ((struct driver *)context)->notes++;
}

static void fault(void *context, const char *message)
{
    struct driver *driver = context;
    driver->faults++;
    snprintf(driver->fault, sizeof driver->fault, "%s", message);
}

static void await_room(void *context, int cause)
{
    ((struct driver *)context)->shortage = cause;
}

void driver_open(struct driver *driver)
{
    struct error error;
    *driver = (struct driver){
        .wiring = {&driver->memory, eventfd(0, EFD_NONBLOCK), eventfd(0, EFD_NONBLOCK), note, fault,
                   driver, await_room},
        .next_buffer = FIRST_BUFFER,
    };
    assert_succeeds(
        guest_memory_create(&driver->memory, DRIVER_MEMORY_SIZE, 0, DRIVER_MEMORY_SIZE, 0, &error));
}

void driver_close(struct driver *driver)
{
    if (driver->device)
        driver->device->operations->destroy(driver->device);
    close_fd(&driver->wiring.interrupt_fd);
    close_fd(&driver->wiring.doorbell_fd);
    guest_memory_destroy(&driver->memory);
}

uint32_t driver_read(struct driver *driver, uint64_t offset)
{
    uint32_t value = 0;
    driver->device->operations->access(driver->device, offset, &value, sizeof value, false);
    return value;
}

void driver_write(struct driver *driver, uint64_t offset, uint32_t value)
{
    driver->device->operations->access(driver->device, offset, &value, sizeof value, true);
}

void driver_negotiate(struct driver *driver, uint64_t features)
{
    driver_write(driver, VIRTIO_MMIO_STATUS, 0);
    for (uint32_t word = 0; word < 2; word++) {
        driver_write(driver, VIRTIO_MMIO_DRIVER_FEATURES_SEL, word);
        driver_write(driver, VIRTIO_MMIO_DRIVER_FEATURES, (uint32_t)(features >> 32 * word));
    }
    driver_write(driver, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_FEATURES_OK);
}

void driver_describe_queue(struct driver *driver, uint32_t queue)
{
    uint8_t *rings = driver->memory.host + (size_t)queue * RINGS_SIZE;
    struct vring *ring = &driver->queues[queue].ring;
    memset(rings, 0, RINGS_SIZE);
    driver->queues[queue] = (struct driver_queue){0};
    vring_init(ring, DRIVER_QUEUE_SIZE, rings, GUEST_PAGE_SIZE);
    driver_write(driver, VIRTIO_MMIO_QUEUE_SEL, queue);
    driver_write(driver, VIRTIO_MMIO_QUEUE_NUM, DRIVER_QUEUE_SIZE);
    driver_write(driver, VIRTIO_MMIO_QUEUE_DESC_LOW, driver_address(driver, ring->desc));
    driver_write(driver, VIRTIO_MMIO_QUEUE_AVAIL_LOW, driver_address(driver, ring->avail));
    driver_write(driver, VIRTIO_MMIO_QUEUE_USED_LOW, driver_address(driver, ring->used));
}

void driver_go(struct driver *driver)
{
    driver_write(driver, VIRTIO_MMIO_STATUS,
                 VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
}

void driver_set_up(struct driver *driver, uint64_t features)
{
    assert_non_null(driver->device);
    driver_negotiate(driver, features | FEATURE(VIRTIO_F_VERSION_1));
    for (uint32_t queue = 0; queue < ((struct virtio *)driver->device)->type->queue_count;
         queue++) {
        driver_describe_queue(driver, queue);
        driver_write(driver, VIRTIO_MMIO_QUEUE_READY, 1);
    }
    driver_go(driver);
}

void driver_start(struct driver *driver, uint64_t features)
{
    driver_set_up(driver, features);
    driver_run(driver);
}

struct buffer driver_readable(struct driver *driver, const void *contents, uint32_t size)
{
    if (driver->next_buffer + size > DRIVER_MEMORY_SIZE)
        driver->next_buffer = FIRST_BUFFER;
    uint8_t *bytes = driver->memory.host + driver->next_buffer;
    driver->next_buffer += roundup(size, VRING_DESC_ALIGN_SIZE);
    if (contents)
        memcpy(bytes, contents, size);
    else
        memset(bytes, 0xee, size);
    return (struct buffer){bytes, size, false};
}

struct buffer driver_writable(struct driver *driver, uint32_t size)
{
    return (struct buffer){driver_readable(driver, NULL, size).bytes, size, true};
}

uint64_t driver_address(const struct driver *driver, const void *bytes)
{
    return (const uint8_t *)bytes - driver->memory.host;
}

void driver_offer_head(struct driver *driver, uint32_t queue, uint16_t head)
{
    struct vring *ring = &driver->queues[queue].ring;
    uint16_t offered = ring->avail->idx;
    ring->avail->ring[offered % DRIVER_QUEUE_SIZE] = head;
    __atomic_store_n(&ring->avail->idx, offered + 1, __ATOMIC_SEQ_CST);
    uint64_t features = ((struct virtio *)driver->device)->driver_features;
    if (!(features & FEATURE(VIRTIO_RING_F_EVENT_IDX)) ||
        __atomic_load_n(&vring_avail_event(ring), __ATOMIC_SEQ_CST) == offered)
        eventfd_write(driver->wiring.doorbell_fd, 1);
}

uint16_t driver_offer(struct driver *driver, uint32_t queue, const struct buffer *buffers,
                      size_t count)
{
    struct driver_queue *side = &driver->queues[queue];
    uint16_t head = side->next_descriptor;
    for (size_t index = 0; index < count; index++) {
        struct vring_desc *descriptor = &side->ring.desc[side->next_descriptor];
        side->next_descriptor = (side->next_descriptor + 1) % DRIVER_QUEUE_SIZE;
        *descriptor = (struct vring_desc){
            .addr = driver_address(driver, buffers[index].bytes),
            .len = buffers[index].size,
            .flags = (buffers[index].writable ? VRING_DESC_F_WRITE : 0) |
                     (index + 1 < count ? VRING_DESC_F_NEXT : 0),
            .next = side->next_descriptor,
        };
    }
    driver_offer_head(driver, queue, head);
    return head;
}

bool driver_take(struct driver *driver, uint32_t queue, struct vring_used_elem *used)
{
    struct driver_queue *side = &driver->queues[queue];
    *used = (struct vring_used_elem){0};
    if (__atomic_load_n(&side->ring.used->idx, __ATOMIC_SEQ_CST) == side->next_used)
        return false;
    *used = side->ring.used->ring[side->next_used++ % DRIVER_QUEUE_SIZE];
    return true;
}

void driver_run(struct driver *driver)
{
    struct virtio *virtio = (struct virtio *)driver->device;
    for (int steps = 0; io_wait(virtio->loop.epoll_fd, POLLIN, 0); steps++) {
        if (steps == STEP_LIMIT)
            fail_msg("the %s device spins", virtio->type->name);
        virtio_step(virtio);
    }
}

bool driver_interrupted(struct driver *driver)
{
    eventfd_t count;
    return eventfd_read(driver->wiring.interrupt_fd, &count) == 0;
}

void driver_unplug(struct driver *driver, struct wire_writer *state)
{
    struct device *device = take_pointer(&driver->device);
    eventfd_t count;
    state->size = 0;
    device->operations->save(device, state);
    device->operations->destroy(device);
    eventfd_read(driver->wiring.doorbell_fd, &count);
    eventfd_read(driver->wiring.interrupt_fd, &count);
}

bool driver_restore(struct driver *driver, const void *state, size_t size, struct error *error)
{
    struct wire_reader reader = wire_reader_of(state, size);
    return driver->device->operations->restore(driver->device, &reader, error) &&
           (wire_finished(&reader) || failure(error, "some of the state was not read"));
}
