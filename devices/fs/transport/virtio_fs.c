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

enum {
    QUEUE_SIZE = 512 /* the driver sends no request of more pages than its queue holds */
};

struct virtio_fs {
    struct virtio virtio;
    struct fs_server *server;
    /* The requests that the server has put off. They stay in guest memory, and are read again. */
    uint16_t put_off[QUEUE_SIZE];
    size_t put_off_count;
    uint64_t errands_ended; /* when they were last offered */
};

static struct fs_server *server_of(struct virtio *virtio)
{
    return ((struct virtio_fs *)virtio)->server;
}

static uint32_t answer(struct virtio *virtio, struct virtqueue_chain *chain)
{
    struct virtio_fs *device = (struct virtio_fs *)virtio;
    size_t size = fs_server_handle(device->server, &chain->readable, &chain->writable);
    if (size != FS_NO_ANSWER_YET)
        return (uint32_t)size;
    if (device->put_off_count == QUEUE_SIZE)
        return 0;
    device->put_off[device->put_off_count++] = chain->head;
    return VIRTIO_ANSWER_LATER;
}

/* Linux sends nothing here that has an answer, so nothing is kept for later. */
static uint32_t answer_forget(struct virtio *virtio, struct virtqueue_chain *chain)
{
    size_t size = fs_server_handle(server_of(virtio), &chain->readable, &chain->writable);
    return size == FS_NO_ANSWER_YET ? 0 : (uint32_t)size;
}

/* Each that is put off again goes back no later in the list than it was. */
static void offer_again(struct virtio_fs *device)
{
    struct virtio *virtio = &device->virtio;
    struct virtqueue *queue = &virtio->queues[QUEUE_REQUESTS];
    size_t count = device->put_off_count;
    device->put_off_count = 0;
    for (size_t index = 0; index < count; index++) {
        if (!virtqueue_read_again(queue, device->put_off[index], &virtio->chain))
            return;
        uint32_t written = answer(virtio, &virtio->chain);
        if (written != VIRTIO_ANSWER_LATER)
            virtqueue_push(queue, virtio->chain.head, written);
    }
}

static void serve(struct virtio *virtio)
{
    struct virtio_fs *device = (struct virtio_fs *)virtio;
    if (device->errands_ended != fs_server_errands_ended(device->server))
        offer_again(device);
    device->errands_ended = fs_server_errands_ended(device->server);
    virtio_serve_queue(virtio, QUEUE_REQUESTS, answer);
    virtio_serve_queue(virtio, QUEUE_FORGETS, answer_forget);
}

static void reset(struct virtio *virtio)
{
    ((struct virtio_fs *)virtio)->put_off_count = 0;
    fs_server_reset(server_of(virtio));
}

static void save(struct virtio *virtio, struct wire_writer *state)
{
    const struct virtio_fs *device = (struct virtio_fs *)virtio;
    fs_server_save(device->server, state);
    for (size_t index = 0; index < device->put_off_count; index++)
        wire_put_u16(state, device->put_off[index]);
}

static bool restore(struct virtio *virtio, struct wire_reader *state, struct error *error)
{
    struct virtio_fs *device = (struct virtio_fs *)virtio;
    if (!fs_server_restore(device->server, state, error))
        return false;
    device->put_off_count = 0;
    while (state->size >= sizeof(uint16_t) && device->put_off_count < QUEUE_SIZE)
        device->put_off[device->put_off_count++] = wire_get_u16(state);
    device->errands_ended = fs_server_errands_ended(device->server) - 1;
    return true;
}

struct device *virtio_fs_create(const struct device_wiring *wiring, const char *tag,
                                struct fs_server *server, struct error *error)
{
    static const struct virtio_type type = {
        .name = "file",
        .size = sizeof(struct virtio_fs),
        .identifier = VIRTIO_ID_FS,
        .queue_count = QUEUE_COUNT,
        .queue_size = QUEUE_SIZE,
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
