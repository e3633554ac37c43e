#include "devices/balloon/balloon.h"

#include <linux/virtio_balloon.h>
#include <linux/virtio_ids.h>

#include "devices/virtio/virtio.h"

/* Without the statistics and hinting features, reporting takes the third index. */
enum {
    QUEUE_INFLATE,
    QUEUE_DEFLATE,
    QUEUE_REPORTING,
    QUEUE_COUNT
};

struct balloon {
    struct virtio virtio;
    balloon_release_function *release;
    void *context;
};

static uint32_t acknowledge(struct virtio *virtio, struct virtqueue_chain *chain)
{
    (void)virtio;
    (void)chain;
    return 0;
}

static uint32_t release_reported(struct virtio *virtio, struct virtqueue_chain *chain)
{
    struct balloon *balloon = (struct balloon *)virtio;
    for (size_t index = 0; index < chain->writable.count; index++) {
        const struct iovec *range = &chain->writable.parts[index];
        balloon->release(balloon->context, range->iov_base, range->iov_len);
    }
    return 0;
}

static void serve(struct virtio *virtio)
{
    virtio_serve_queue(virtio, QUEUE_INFLATE, acknowledge);
    virtio_serve_queue(virtio, QUEUE_DEFLATE, acknowledge);
    virtio_serve_queue(virtio, QUEUE_REPORTING, release_reported);
}

struct device *balloon_create(const struct device_wiring *wiring, balloon_release_function *release,
                              void *context, struct error *error)
{
    static const struct virtio_type type = {
        .name = "balloon",
        .size = sizeof(struct balloon),
        .identifier = VIRTIO_ID_BALLOON,
        .queue_count = QUEUE_COUNT,
        .queue_size = 32, /* the length of one of Linux's reports */
        .serve = serve,
    };
    struct balloon *balloon = virtio_create(&type, 1 << VIRTIO_BALLOON_F_REPORTING, wiring, error);
    if (!balloon)
        return NULL;
    balloon->release = release;
    balloon->context = context;
    return &balloon->virtio.device;
}
