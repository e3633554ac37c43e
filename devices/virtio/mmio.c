#include "devices/virtio/mmio.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <string.h>
#include <sys/eventfd.h>

enum {
    MAGIC = 0x74726976,
    VERSION = 2,
    VENDOR = 0x4e445243
};

void virtio_mmio_interrupt(struct virtio *virtio, uint32_t reasons)
{
    __atomic_fetch_or(&virtio->interrupt_status, reasons, __ATOMIC_SEQ_CST);
    eventfd_write(virtio->wiring.interrupt_fd, 1);
}

static struct virtqueue *selected_queue(struct virtio *virtio)
{
    bool exists = virtio->selected_queue < virtio->type->queue_count;
    return exists ? &virtio->queues[virtio->selected_queue] : NULL;
}

static uint32_t read_register(struct virtio *virtio, uint64_t offset)
{
    const struct virtqueue *queue = selected_queue(virtio);
    switch (offset) {
    case VIRTIO_MMIO_MAGIC_VALUE:
        return MAGIC;
    case VIRTIO_MMIO_VERSION:
        return VERSION;
    case VIRTIO_MMIO_DEVICE_ID:
        return virtio->type->identifier;
    case VIRTIO_MMIO_VENDOR_ID:
        return VENDOR;
    case VIRTIO_MMIO_DEVICE_FEATURES:
        if (virtio->device_feature_word > 1)
            return 0;
        return (uint32_t)(virtio->offered_features >> 32 * virtio->device_feature_word);
    case VIRTIO_MMIO_QUEUE_NUM_MAX:
        return queue ? virtio->type->queue_size : 0;
    case VIRTIO_MMIO_QUEUE_READY:
        return queue && queue->ready;
    case VIRTIO_MMIO_STATUS:
        return virtio->status;
    case VIRTIO_MMIO_SHM_LEN_LOW:
    case VIRTIO_MMIO_SHM_LEN_HIGH:
        return UINT32_MAX; /* no such region */
    default:
        return 0;
    }
}

static void set_half(uint64_t *target, bool high, uint32_t value)
{
    *target = high ? (*target & UINT32_MAX) | (uint64_t)value << 32
                   : (*target & ~(uint64_t)UINT32_MAX) | value;
}

static bool features_acceptable(const struct virtio *virtio)
{
    return (virtio->driver_features & ~virtio->offered_features) == 0 &&
           (virtio->driver_features >> VIRTIO_F_VERSION_1 & 1);
}

static void write_status(struct virtio *virtio, uint32_t value)
{
    if (value == 0) {
        /* The device's own part waits for its thread, which alone touches its event loop. */
        virtio->reset_pending |= virtio->status & VIRTIO_CONFIG_S_DRIVER_OK;
        virtio->status = 0;
        virtio->driver_features = 0;
        __atomic_store_n(&virtio->interrupt_status, 0, __ATOMIC_SEQ_CST);
        memset(virtio->queues, 0, sizeof virtio->queues);
    } else {
        if (!features_acceptable(virtio))
            value &= ~VIRTIO_CONFIG_S_FEATURES_OK;
        if (!(value & VIRTIO_CONFIG_S_FEATURES_OK))
            value &= ~VIRTIO_CONFIG_S_DRIVER_OK;
        /* Only a reset clears a bit, and only the device asks for one. */
        virtio->status |= value & UINT8_MAX & ~VIRTIO_CONFIG_S_NEEDS_RESET;
    }
    if (virtio->reset_pending || (virtio->status & VIRTIO_CONFIG_S_DRIVER_OK))
        virtio_wake(virtio);
}

static void write_queue_register(struct virtio *virtio, uint64_t offset, uint32_t value)
{
    struct virtqueue *queue = selected_queue(virtio);
    if (queue && offset == VIRTIO_MMIO_QUEUE_READY && value == 0)
        *queue = (struct virtqueue){0};
    if (!queue || queue->ready || !(virtio->status & VIRTIO_CONFIG_S_FEATURES_OK))
        return;
    switch (offset) {
    case VIRTIO_MMIO_QUEUE_NUM:
        queue->size = value;
        break;
    case VIRTIO_MMIO_QUEUE_DESC_LOW:
    case VIRTIO_MMIO_QUEUE_DESC_HIGH:
        set_half(&queue->descriptor_address, offset == VIRTIO_MMIO_QUEUE_DESC_HIGH, value);
        break;
    case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
    case VIRTIO_MMIO_QUEUE_AVAIL_HIGH:
        set_half(&queue->available_address, offset == VIRTIO_MMIO_QUEUE_AVAIL_HIGH, value);
        break;
    case VIRTIO_MMIO_QUEUE_USED_LOW:
    case VIRTIO_MMIO_QUEUE_USED_HIGH:
        set_half(&queue->used_address, offset == VIRTIO_MMIO_QUEUE_USED_HIGH, value);
        break;
    case VIRTIO_MMIO_QUEUE_READY:
        if (value == 1 && !virtqueue_enable(queue, virtio->wiring.memory, virtio->type->queue_size,
                                            virtio->driver_features))
            virtio_wake(virtio); /* to report the corruption */
        break;
    default:
        break;
    }
}

static void write_register(struct virtio *virtio, uint64_t offset, uint32_t value)
{
    switch (offset) {
    case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
        virtio->device_feature_word = value;
        break;
    case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
        virtio->driver_feature_word = value;
        break;
    case VIRTIO_MMIO_DRIVER_FEATURES:
        if (virtio->driver_feature_word <= 1 && !(virtio->status & VIRTIO_CONFIG_S_FEATURES_OK))
            set_half(&virtio->driver_features, virtio->driver_feature_word, value);
        break;
    case VIRTIO_MMIO_QUEUE_SEL:
        virtio->selected_queue = value;
        break;
    case VIRTIO_MMIO_QUEUE_NOTIFY:
        virtio_wake(virtio);
        break;
    case VIRTIO_MMIO_STATUS:
        write_status(virtio, value);
        break;
    default:
        write_queue_register(virtio, offset, value);
    }
}

static uint32_t access_register(struct virtio *virtio, uint64_t offset, uint32_t value, bool write)
{
    if (offset == VIRTIO_MMIO_INTERRUPT_STATUS)
        return __atomic_load_n(&virtio->interrupt_status, __ATOMIC_SEQ_CST);
    if (offset == VIRTIO_MMIO_INTERRUPT_ACK && write)
        return __atomic_and_fetch(&virtio->interrupt_status, ~value, __ATOMIC_SEQ_CST);
    virtio_lock(virtio);
    if (write)
        write_register(virtio, offset, value);
    else
        value = read_register(virtio, offset);
    virtio_unlock(virtio);
    return value;
}

void virtio_mmio_access(struct device *device, uint64_t offset, void *data, uint32_t size,
                        bool write)
{
    struct virtio *virtio = (struct virtio *)device;
    uint32_t value;
    if (!write)
        memset(data, 0, size);
    if (offset >= VIRTIO_MMIO_CONFIG) {
        offset -= VIRTIO_MMIO_CONFIG;
        if (!write && offset < sizeof virtio->config && size <= sizeof virtio->config - offset)
            memcpy(data, virtio->config + offset, size);
    } else if (size == sizeof value && offset % sizeof value == 0) {
        memcpy(&value, data, sizeof value);
        value = access_register(virtio, offset, value, write);
        if (!write)
            memcpy(data, &value, sizeof value);
    }
}

void virtio_mmio_save(const struct virtio *virtio, struct wire_writer *state)
{
    wire_put_u32(state, virtio->type->identifier);
    wire_put_u32(state, virtio->status);
    wire_put_u32(state, __atomic_load_n(&virtio->interrupt_status, __ATOMIC_SEQ_CST));
    wire_put_u32(state, virtio->device_feature_word);
    wire_put_u32(state, virtio->driver_feature_word);
    wire_put_u32(state, virtio->selected_queue);
    wire_put_u64(state, virtio->driver_features);
    wire_put_u8(state, virtio->reset_pending);
    for (uint32_t index = 0; index < virtio->type->queue_count; index++)
        virtqueue_save(&virtio->queues[index], state);
}

bool virtio_mmio_restore(struct virtio *virtio, struct wire_reader *state)
{
    if (wire_get_u32(state) != virtio->type->identifier)
        return false;
    virtio->status = wire_get_u32(state);
    virtio->interrupt_status = wire_get_u32(state);
    virtio->device_feature_word = wire_get_u32(state);
    virtio->driver_feature_word = wire_get_u32(state);
    virtio->selected_queue = wire_get_u32(state);
    virtio->driver_features = wire_get_u64(state);
    virtio->reset_pending = wire_get_u8(state);
    if ((virtio->status & VIRTIO_CONFIG_S_FEATURES_OK) && !features_acceptable(virtio))
        return false;
    for (uint32_t index = 0; index < virtio->type->queue_count; index++) {
        if (!virtqueue_restore(&virtio->queues[index], state, virtio->wiring.memory,
                               virtio->type->queue_size, virtio->driver_features))
            return false;
    }
    return !state->failed;
}
