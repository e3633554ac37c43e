#include "devices/blk/blk.h"

#include <errno.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_ids.h>
#include <string.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "devices/virtio/virtio.h"

enum {
    QUEUE_SIZE = 256,
    SECTORS_PER_BLOCK = LAYER_BLOCK_SIZE / 512,
    DISCARD_SECTOR_LIMIT = 1 << 21,
    NOTE_LIMIT = 8,
    RETRY_NANOSECONDS = 250 * 1000 * 1000,
    STATUS_HELD = UINT8_MAX, /* never shown to the guest */
};

struct blk {
    struct virtio virtio;
    struct disk *disk;
    unsigned notes;
    int shortage;            /* the errno for which the next request is held, or 0 */
    struct loop_watch retry; /* a timer, opened at the first shortage */
};

static void note(struct blk *blk, const char *message)
{
    if (blk->notes < NOTE_LIMIT) {
        blk->notes++;
        blk->virtio.wiring.note(blk->virtio.wiring.context, message);
    }
}

/* `serve` follows every event. */
static void retry_is_due(void *context, uint32_t events)
{
    (void)events;
    uint64_t expirations;
    TEMP_FAILURE_RETRY(read(((struct blk *)context)->retry.fd, &expirations, sizeof expirations));
}

/* Nothing announces that a filesystem has room again. */
static bool plan_retry(struct blk *blk)
{
    if (blk->retry.fd < 0)
        blk->retry.fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    const struct itimerspec soon = {.it_value.tv_nsec = RETRY_NANOSECONDS};
    if (timerfd_settime(blk->retry.fd, 0, &soon, NULL) < 0)
        return false;
    loop_watch(&blk->virtio.loop, &blk->retry, EPOLLIN);
    return true;
}

static bool whole_blocks(uint64_t sectors, struct error *error)
{
    return sectors % SECTORS_PER_BLOCK == 0 || failure(error, "a request splits a block");
}

static bool discard(struct blk *blk, struct vectors *payload, struct error *error)
{
    struct virtio_blk_discard_write_zeroes range;
    if (payload->size != sizeof range || !vectors_read(payload, &range, sizeof range) ||
        range.num_sectors > DISCARD_SECTOR_LIMIT)
        return failure(error, "a discard is malformed");
    return whole_blocks(range.sector | range.num_sectors, error) &&
           disk_discard(blk->disk, range.sector / SECTORS_PER_BLOCK,
                        range.num_sectors / SECTORS_PER_BLOCK, error);
}

static uint8_t execute(struct blk *blk, struct virtqueue_chain *chain)
{
    struct virtio_blk_outhdr header;
    if (!vectors_read(&chain->readable, &header, sizeof header))
        return VIRTIO_BLK_S_IOERR;
    uint64_t block = header.sector / SECTORS_PER_BLOCK;
    struct error error;
    bool done;
    switch (header.type) {
    case VIRTIO_BLK_T_IN:
        done = whole_blocks(header.sector, &error) &&
               disk_read(blk->disk, block, &chain->writable, &error);
        break;
    case VIRTIO_BLK_T_OUT:
        done = whole_blocks(header.sector, &error) &&
               disk_write(blk->disk, block, &chain->readable, &error);
        break;
    case VIRTIO_BLK_T_FLUSH:
        done = disk_flush(blk->disk, &error);
        break;
    case VIRTIO_BLK_T_DISCARD:
    case VIRTIO_BLK_T_WRITE_ZEROES:
        done = discard(blk, &chain->readable, &error);
        break;
    default:
        return VIRTIO_BLK_S_UNSUPP;
    }
    if (done)
        return VIRTIO_BLK_S_OK;
    if ((error.code == ENOSPC || error.code == EDQUOT) && plan_retry(blk)) {
        blk->shortage = error.code;
        return STATUS_HELD;
    }
    note(blk, error.message);
    return VIRTIO_BLK_S_IOERR;
}

static uint32_t answer(struct virtio *virtio, struct virtqueue_chain *chain)
{
    struct vectors *reply = &chain->writable;
    uint32_t written = (uint32_t)reply->size;
    if (written == 0)
        return 0;
    /* The status is the last writable byte, however the driver divided its buffers. */
    struct iovec *last = &reply->parts[reply->count - 1];
    uint8_t *status = (uint8_t *)last->iov_base + --last->iov_len;
    reply->size--;
    reply->count -= last->iov_len == 0;
    uint8_t outcome = execute((struct blk *)virtio, chain);
    if (outcome == STATUS_HELD)
        return VIRTIO_ANSWER_NOT_YET;
    *status = outcome;
    return written;
}

static void serve(struct virtio *virtio)
{
    struct blk *blk = (struct blk *)virtio;
    bool was_waiting = blk->shortage != 0;
    blk->shortage = 0;
    virtio_serve_queue(virtio, 0, answer);
    if (was_waiting == (blk->shortage != 0))
        return;
    /* Only now is there room for a line in the log. */
    if (was_waiting)
        note(blk, "the host's disk was full, so the sandbox's writes had to wait");
    if (virtio->wiring.await_room)
        virtio->wiring.await_room(virtio->wiring.context, blk->shortage);
}

static void release(struct virtio *virtio)
{
    struct blk *blk = (struct blk *)virtio;
    loop_close_watch(&virtio->loop, &blk->retry);
    if (blk->shortage && virtio->wiring.await_room)
        virtio->wiring.await_room(virtio->wiring.context, 0);
}

struct device *blk_create(const struct device_wiring *wiring, struct disk *disk,
                          struct error *error)
{
    static const struct virtio_type type = {
        .name = "block",
        .size = sizeof(struct blk),
        .identifier = VIRTIO_ID_BLOCK,
        .queue_count = 1,
        .queue_size = QUEUE_SIZE,
        .serve = serve,
        .release = release,
    };
    uint64_t features = 1 << VIRTIO_BLK_F_SEG_MAX | 1 << VIRTIO_BLK_F_BLK_SIZE;
    if (disk_is_read_only(disk))
        features |= 1 << VIRTIO_BLK_F_RO;
    else
        features |=
            1 << VIRTIO_BLK_F_FLUSH | 1 << VIRTIO_BLK_F_DISCARD | 1 << VIRTIO_BLK_F_WRITE_ZEROES;
    struct blk *blk = virtio_create(&type, features, wiring, error);
    if (!blk)
        return NULL;
    blk->disk = disk;
    blk->retry = (struct loop_watch){.fd = -1, .ready = retry_is_due, .context = blk};

    const struct virtio_blk_config config = {
        .capacity = disk_block_count(disk) * SECTORS_PER_BLOCK,
        .seg_max = QUEUE_SIZE - 2,
        .blk_size = LAYER_BLOCK_SIZE,
        .max_discard_sectors = DISCARD_SECTOR_LIMIT,
        .max_discard_seg = 1,
        .discard_sector_alignment = SECTORS_PER_BLOCK,
        .max_write_zeroes_sectors = DISCARD_SECTOR_LIMIT,
        .max_write_zeroes_seg = 1,
    };
    memcpy(blk->virtio.config, &config, offsetof(struct virtio_blk_config, write_zeroes_may_unmap));
    return &blk->virtio.device;
}
