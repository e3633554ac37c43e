#include "devices/fs/transport/virtio_fs.h"

#include <linux/virtio_fs.h>
#include <linux/virtio_ids.h>
#include <string.h>

#include "devices/virtio/virtio.h"

_Static_assert((int)VIRTQUEUE_PART_LIMIT <= (int)FS_VECTOR_LIMIT, "the server takes any chain");

enum {
    QUEUE_FORGETS,
    QUEUE_REQUESTS,
    QUEUE_COUNT
};

struct virtio_fs {
    struct virtio virtio;
    struct fs_server *server;
};

static struct fs_server *server_of(struct virtio *virtio)
{
    return ((struct virtio_fs *)virtio)->server;
}

static uint32_t answer(struct virtio *virtio, struct virtqueue_chain *chain)
{
    return (uint32_t)fs_server_handle(server_of(virtio), &chain->readable, &chain->writable);
}

static void serve(struct virtio *virtio)
{
    virtio_serve_queue(virtio, QUEUE_REQUESTS, answer);
    virtio_serve_queue(virtio, QUEUE_FORGETS, answer);
}

static void reset(struct virtio *virtio)
{
    fs_server_reset(server_of(virtio));
}

static void save(struct virtio *virtio, struct wire_writer *state)
{
    fs_server_save(server_of(virtio), state);
}

static bool restore(struct virtio *virtio, struct wire_reader *state, struct error *error)
{
    return fs_server_restore(server_of(virtio), state, error);
}

struct device *virtio_fs_create(const struct device_wiring *wiring, const char *tag,
                                struct fs_server *server, struct error *error)
{
    static const struct virtio_type type = {
        .name = "file",
        .size = sizeof(struct virtio_fs),
        .identifier = VIRTIO_ID_FS,
        .queue_count = QUEUE_COUNT,
        .queue_size = 512, /* the driver sends no request of more pages than its queue holds */
        .serve = serve,
        .reset = reset,
        .save = save,
        .restore = restore,
    };
    struct virtio_fs *device = virtio_create(&type, 0, wiring, error);
    if (!device)
        return NULL;
    device->server = server;
    struct virtio_fs_config config = {.num_request_queues = 1};
    memcpy(config.tag, tag, strnlen(tag, sizeof config.tag));
    memcpy(device->virtio.config, &config, sizeof config);
    return &device->virtio.device;
}

struct loop *virtio_fs_loop(struct device *device)
{
    return &((struct virtio *)device)->loop;
}
