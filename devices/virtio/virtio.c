#include "devices/virtio/virtio.h"

#include <errno.h>
#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "devices/virtio/mmio.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

bool virtio_pop(struct virtio *virtio, uint32_t queue)
{
    const uint32_t relevant = VIRTIO_CONFIG_S_DRIVER_OK | VIRTIO_CONFIG_S_NEEDS_RESET;
    return (virtio->status & relevant) == VIRTIO_CONFIG_S_DRIVER_OK &&
           virtqueue_pop(&virtio->queues[queue], &virtio->chain);
}

void virtio_serve_queue(struct virtio *virtio, uint32_t queue,
                        uint32_t (*answer)(struct virtio *, struct virtqueue_chain *))
{
    for (int served = 0; served < VIRTIO_PASS_BUDGET; served++) {
        if (!virtio_pop(virtio, queue))
            return;
        uint32_t written = answer(virtio, &virtio->chain);
        if (written == VIRTIO_ANSWER_NOT_YET) {
            virtqueue_unpop(&virtio->queues[queue]);
            return;
        }
        if (written != VIRTIO_ANSWER_LATER)
            virtqueue_push(&virtio->queues[queue], virtio->chain.head, written);
        if (__atomic_load_n(&virtio->waiting, __ATOMIC_RELAXED) > 0)
            break;
    }
    virtio_wake(virtio);
}

/* Linux's drivers ignore the status bit, so the host is told as well. */
static void report_corruption(struct virtio *virtio, const char *reason)
{
    if (virtio->status & VIRTIO_CONFIG_S_NEEDS_RESET)
        return;
    virtio->status |= VIRTIO_CONFIG_S_NEEDS_RESET;
    virtio_mmio_interrupt(virtio, VIRTIO_MMIO_INT_CONFIG);
    scoped_free char *message =
        text_format("the guest corrupted its %s device: %s", virtio->type->name, reason);
    virtio->wiring.fault(virtio->wiring.context, message);
}

void virtio_step(struct virtio *virtio)
{
    if (virtio->reset_pending && virtio->type->reset)
        virtio->type->reset(virtio);
    virtio->reset_pending = false;
    loop_run_once(&virtio->loop, 0);
    virtio->type->serve(virtio);

    bool interrupt = false;
    for (uint32_t index = 0; index < virtio->type->queue_count; index++) {
        interrupt |= virtqueue_wants_interrupt(&virtio->queues[index]);
        if (virtio->queues[index].corruption)
            report_corruption(virtio, virtio->queues[index].corruption);
    }
    if (interrupt)
        virtio_mmio_interrupt(virtio, VIRTIO_MMIO_INT_VRING);
}

static void *run_thread(void *context)
{
    struct virtio *virtio = context;
    for (bool stopping = false; !stopping;) {
        io_wait(virtio->loop.epoll_fd, POLLIN, -1);
        virtio_lock(virtio);
        stopping = virtio->stopping;
        if (!stopping)
            virtio_step(virtio);
        virtio_unlock(virtio);
    }
    return NULL;
}

static void quiesce(struct device *device)
{
    struct virtio *virtio = (struct virtio *)device;
    virtio_lock(virtio);
    virtio->quiesced = true;
}

static bool resume(struct device *device, struct error *error)
{
    struct virtio *virtio = (struct virtio *)device;
    if (virtio->started) {
        virtio->quiesced = false;
        virtio_unlock(virtio);
        return true;
    }
    errno = pthread_create(&virtio->thread, NULL, run_thread, virtio);
    virtio->started = errno == 0;
    return virtio->started || failure_errno(error, "cannot start a device's thread");
}

static void save(struct device *device, struct wire_writer *state)
{
    struct virtio *virtio = (struct virtio *)device;
    virtio_mmio_save(virtio, state);
    if (virtio->type->save)
        virtio->type->save(virtio, state);
}

static bool restore(struct device *device, struct wire_reader *state, struct error *error)
{
    struct virtio *virtio = (struct virtio *)device;
    if (!virtio_mmio_restore(virtio, state))
        return failure(error, "the saved %s device is invalid", virtio->type->name);
    if (virtio->type->restore && !virtio->type->restore(virtio, state, error))
        return false;
    /* A notification or an interrupt may have been in an eventfd when the state was saved. */
    virtio_wake(virtio);
    if (virtio->interrupt_status)
        virtio_mmio_interrupt(virtio, 0);
    return true;
}

/* One that is quiesced does no more work. */
static void destroy(struct device *device)
{
    struct virtio *virtio = (struct virtio *)device;
    if (virtio->started) {
        if (!virtio->quiesced)
            virtio_lock(virtio);
        virtio->stopping = true;
        virtio_wake(virtio);
        virtio_unlock(virtio);
        pthread_join(virtio->thread, NULL);
    }
    if (virtio->type->release)
        virtio->type->release(virtio);
    loop_close(&virtio->loop);
    free(virtio);
}

static void doorbell_rang(void *context, uint32_t events)
{
    (void)events;
    eventfd_t count;
    eventfd_read(((struct virtio *)context)->doorbell.fd, &count);
}

void *virtio_create(const struct virtio_type *type, uint64_t features,
                    const struct device_wiring *wiring, struct error *error)
{
    static const struct device_operations operations = {
        virtio_mmio_access, quiesce, resume, save, restore, destroy,
    };
    scoped_free struct virtio *virtio = allocate(1, type->size);
    virtio->device.operations = &operations;
    virtio->type = type;
    virtio->wiring = *wiring;
    virtio->offered_features = features | UINT64_C(1) << VIRTIO_F_VERSION_1 |
                               UINT64_C(1) << VIRTIO_RING_F_INDIRECT_DESC |
                               UINT64_C(1) << VIRTIO_RING_F_EVENT_IDX;
    pthread_mutex_init(&virtio->lock, NULL);
    pthread_mutex_init(&virtio->turnstile, NULL);
    if (!loop_open(&virtio->loop, error))
        return NULL;
    virtio->doorbell =
        (struct loop_watch){.fd = wiring->doorbell_fd, .ready = doorbell_rang, .context = virtio};
    loop_watch(&virtio->loop, &virtio->doorbell, EPOLLIN);
    return take_pointer(&virtio);
}
