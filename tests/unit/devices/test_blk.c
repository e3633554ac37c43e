#include "tests/unit/devices/driver.h"

#include <errno.h>
#include <linux/virtio_blk.h>
#include <poll.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "devices/blk/blk.h"
#include "vmm/base/files.h"
#include "vmm/base/io.h"

enum {
    BLOCK = LAYER_BLOCK_SIZE,
    SECTORS = BLOCK / 512, /* in a block */
    BLOCK_COUNT = 64,
};

/* What the host's disk answers to writes and to flushes, or 0. */
static int write_failure, flush_failure;

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved */
ssize_t pwritev(int fd, const struct iovec *parts, int count, off_t offset)
{
    errno = write_failure;
    return errno ? -1 : syscall(SYS_pwritev, fd, parts, count, offset, 0);
}

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset)
{
    return pwritev(fd, &(struct iovec){(void *)bytes, size}, 1, offset);
}

int fdatasync(int fd)
{
    (void)fd;
    errno = flush_failure;
    return errno ? -1 : 0;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static struct disk *open_disk(uint32_t generation)
{
    struct error error;
    scoped_layer struct layer layer = LAYER_CLOSED;
    scoped_text_list struct text_list names = {0};
    if (generation == 1)
        assert_succeeds(layer_create(&layer, "disk.000000000", BLOCK_COUNT, &error) &&
                        layer_seal(&layer, &error));
    assert_succeeds(files_list(".", &names, &error));
    return disk_open(&(struct disk_config){".", NULL, &names, "disk", generation, true}, &error);
}

static void start(struct driver *driver, struct disk *disk)
{
    struct error error;
    assert_non_null(disk);
    driver_open(driver);
    driver->device = blk_create(&driver->wiring, disk, &error);
    driver_start(driver, 0);
}

static uint32_t submit(struct driver *driver, const struct buffer *buffers, size_t count)
{
    struct vring_used_elem used;
    driver_offer(driver, 0, buffers, count);
    driver_run(driver);
    assert_true(driver_take(driver, 0, &used));
    return used.len;
}

static struct buffer header(struct driver *driver, uint32_t type, uint64_t sector)
{
    const struct virtio_blk_outhdr fields = {.type = type, .sector = sector};
    return driver_readable(driver, &fields, sizeof fields);
}

static uint8_t request(struct driver *driver, uint32_t type, uint64_t sector, struct buffer data)
{
    const struct buffer buffers[] = {header(driver, type, sector), data,
                                     driver_writable(driver, 1)};
    assert_int_equal(submit(driver, buffers, 3), data.writable ? data.size + 1 : 1);
    return buffers[2].bytes[0];
}

static uint8_t fill(struct driver *driver, uint64_t sector, uint32_t size, uint8_t value)
{
    struct buffer data = driver_readable(driver, NULL, size);
    memset(data.bytes, value, size);
    return request(driver, VIRTIO_BLK_T_OUT, sector, data);
}

static uint8_t clear(struct driver *driver, uint32_t type, uint64_t sector, uint32_t count)
{
    const struct virtio_blk_discard_write_zeroes range = {.sector = sector, .num_sectors = count};
    return request(driver, type, 0, driver_readable(driver, &range, sizeof range));
}

static void expect_block(struct driver *driver, uint64_t block, uint8_t value)
{
    uint8_t expected[BLOCK];
    struct buffer data = driver_writable(driver, BLOCK);
    assert_int_equal(request(driver, VIRTIO_BLK_T_IN, block * SECTORS, data), VIRTIO_BLK_S_OK);
    assert_memory_equal(data.bytes, memset(expected, value, BLOCK), BLOCK);
}

static void blocks_are_written_discarded_and_zeroed(unused_state)
{
    scoped(disk_cleanup) struct disk *disk = open_disk(1);
    scoped_driver struct driver driver;
    start(&driver, disk);
    assert_int_equal(driver_read(&driver, VIRTIO_MMIO_CONFIG), BLOCK_COUNT * SECTORS);
    assert_int_equal(fill(&driver, SECTORS, 4 * BLOCK, 7), VIRTIO_BLK_S_OK);
    assert_int_equal(clear(&driver, VIRTIO_BLK_T_DISCARD, 2 * SECTORS, SECTORS), VIRTIO_BLK_S_OK);
    assert_int_equal(clear(&driver, VIRTIO_BLK_T_WRITE_ZEROES, 4 * SECTORS, SECTORS),
                     VIRTIO_BLK_S_OK);
    for (uint64_t block = 0; block < 6; block++)
        expect_block(&driver, block, block == 1 || block == 3 ? 7 : 0);
}

static void a_flush_makes_writes_survive_a_kill(unused_state)
{
    struct error error;
    {
        scoped(disk_cleanup) struct disk *disk = open_disk(1);
        scoped_driver struct driver driver;
        start(&driver, disk);
        fill(&driver, 0, BLOCK, 7);
        assert_int_equal(request(&driver, VIRTIO_BLK_T_FLUSH, 0, driver_readable(&driver, NULL, 0)),
                         VIRTIO_BLK_S_OK);
    }
    assert_succeeds(disk_recover_layer("disk.000000001", &error));
    scoped(disk_cleanup) struct disk *disk = open_disk(2);
    scoped_driver struct driver driver;
    start(&driver, disk);
    expect_block(&driver, 0, 7);
}

/* Returns where its status will be. */
static uint8_t *offer_on_full_disk(struct driver *driver, int cause, uint32_t type, uint32_t size)
{
    const struct buffer buffers[] = {header(driver, type, 0), driver_readable(driver, NULL, size),
                                     driver_writable(driver, 1)};
    memset(buffers[1].bytes, 7, size);
    write_failure = cause;
    driver_offer(driver, 0, buffers, 3);
    driver_run(driver);
    assert_false(driver_take(driver, 0, &(struct vring_used_elem){0}));
    assert_int_equal(driver->shortage, cause);
    return buffers[2].bytes;
}

static void await_retry(struct driver *driver)
{
    assert_true(io_wait(((struct virtio *)driver->device)->loop.epoll_fd, POLLIN, 60000));
    driver_run(driver);
}

static void expect_answer(struct driver *driver, const uint8_t *status)
{
    assert_true(driver_take(driver, 0, &(struct vring_used_elem){0}));
    assert_int_equal(*status, VIRTIO_BLK_S_OK);
}

static void requests_wait_for_room_on_the_host(unused_state)
{
    /* The first must create the layer, and the last must write its map. */
    static const struct {
        int cause;
        uint32_t type, size;
    } requests[] = {{ENOSPC, VIRTIO_BLK_T_OUT, BLOCK},
                    {EDQUOT, VIRTIO_BLK_T_OUT, 2 * BLOCK},
                    {ENOSPC, VIRTIO_BLK_T_FLUSH, 0}};
    scoped(disk_cleanup) struct disk *disk = open_disk(1);
    scoped_driver struct driver driver;
    start(&driver, disk);
    for (size_t index = 0; index < ARRAY_LENGTH(requests); index++) {
        const uint8_t *status = offer_on_full_disk(&driver, requests[index].cause,
                                                   requests[index].type, requests[index].size);
        await_retry(&driver);
        assert_int_equal(driver.shortage, requests[index].cause);
        write_failure = 0;
        await_retry(&driver);
        expect_answer(&driver, status);
        assert_int_equal(driver.shortage, 0);
    }
    expect_block(&driver, 1, 7);
    /* Idle again, it does not wake. */
    assert_false(io_wait(((struct virtio *)driver.device)->loop.epoll_fd, POLLIN, 600));
}

static void a_waiting_request_goes_through_a_save(unused_state)
{
    struct error error;
    scoped_writer struct wire_writer saved = {0};
    scoped(disk_cleanup) struct disk *disk = open_disk(1);
    scoped_driver struct driver driver;
    start(&driver, disk);
    const uint8_t *status = offer_on_full_disk(&driver, ENOSPC, VIRTIO_BLK_T_OUT, BLOCK);
    driver_unplug(&driver, &saved);
    write_failure = 0;
    driver.device = blk_create(&driver.wiring, disk, &error);
    assert_succeeds(driver_restore(&driver, saved.data, saved.size, &error));
    driver_run(&driver);
    expect_answer(&driver, status);
    expect_block(&driver, 0, 7);
}

static void a_reset_ends_the_wait(unused_state)
{
    scoped(disk_cleanup) struct disk *disk = open_disk(1);
    scoped_driver struct driver driver;
    start(&driver, disk);
    offer_on_full_disk(&driver, ENOSPC, VIRTIO_BLK_T_OUT, BLOCK);
    driver_write(&driver, VIRTIO_MMIO_STATUS, 0);
    await_retry(&driver);
    write_failure = 0;
    assert_int_equal(driver.shortage, 0);
}

static void what_may_be_lost_is_an_error(unused_state)
{
    scoped(disk_cleanup) struct disk *disk = open_disk(1);
    scoped_driver struct driver driver;
    start(&driver, disk);
    write_failure = EIO;
    assert_int_equal(fill(&driver, 0, BLOCK, 7), VIRTIO_BLK_S_IOERR);
    write_failure = 0;
    flush_failure = ENOSPC;
    assert_int_equal(request(&driver, VIRTIO_BLK_T_FLUSH, 0, driver_readable(&driver, NULL, 0)),
                     VIRTIO_BLK_S_IOERR);
    flush_failure = 0;
}

static void buffers_may_be_divided_anywhere(unused_state)
{
    scoped(disk_cleanup) struct disk *disk = open_disk(1);
    scoped_driver struct driver driver;
    start(&driver, disk);
    uint8_t *bytes = header(&driver, VIRTIO_BLK_T_OUT, SECTORS).bytes;
    uint8_t *data = driver_readable(&driver, NULL, BLOCK).bytes;
    assert_ptr_equal(data, bytes + 16);
    for (size_t index = 0; index < BLOCK; index++)
        data[index] = index % 251;
    const struct buffer write[] = {{bytes, 3, false},
                                   {bytes + 3, 113, false},
                                   {data + 100, BLOCK - 100, false},
                                   driver_writable(&driver, 1)};
    submit(&driver, write, ARRAY_LENGTH(write));
    assert_int_equal(write[3].bytes[0], VIRTIO_BLK_S_OK);

    /* Across a hole and data, with the status sharing the last buffer. */
    uint8_t *reply = driver_writable(&driver, 2 * BLOCK + 1).bytes;
    const struct buffer read[] = {header(&driver, VIRTIO_BLK_T_IN, 0),
                                  {reply, BLOCK + 5, true},
                                  {reply + BLOCK + 5, BLOCK - 4, true}};
    assert_int_equal(submit(&driver, read, ARRAY_LENGTH(read)), 2 * BLOCK + 1);
    assert_int_equal(reply[BLOCK - 1], 0);
    assert_memory_equal(reply + BLOCK, data, BLOCK);
    assert_int_equal(reply[2 * BLOCK], VIRTIO_BLK_S_OK);
}

static void bad_requests_fail_and_change_nothing(unused_state)
{
    static const struct {
        uint64_t sector;
        uint32_t size;
    } ranges[] = {
        {BLOCK_COUNT * SECTORS, BLOCK},
        {(BLOCK_COUNT - 1) * SECTORS, 2 * BLOCK},
        {UINT64_MAX - SECTORS + 1, 2 * BLOCK},
        {UINT64_C(1) << 55, BLOCK},
        {1, BLOCK},
        {0, 512},
    };
    scoped(disk_cleanup) struct disk *disk = open_disk(1);
    scoped_driver struct driver driver;
    start(&driver, disk);
    for (size_t index = 0; index < ARRAY_LENGTH(ranges); index++) {
        uint64_t sector = ranges[index].sector;
        uint32_t size = ranges[index].size;
        assert_int_equal(fill(&driver, sector, size, 7), VIRTIO_BLK_S_IOERR);
        assert_int_equal(request(&driver, VIRTIO_BLK_T_IN, sector, driver_writable(&driver, size)),
                         VIRTIO_BLK_S_IOERR);
        assert_int_equal(clear(&driver, VIRTIO_BLK_T_DISCARD, sector, size / 512),
                         VIRTIO_BLK_S_IOERR);
    }
    assert_in_range(driver.notes, 1, 8);
    assert_int_equal(request(&driver, VIRTIO_BLK_T_DISCARD, 0, driver_readable(&driver, NULL, 15)),
                     VIRTIO_BLK_S_IOERR);
    assert_int_equal(request(&driver, 77, 0, driver_readable(&driver, NULL, 0)),
                     VIRTIO_BLK_S_UNSUPP);
    const struct buffer cut[] = {driver_readable(&driver, NULL, 15), driver_writable(&driver, 1)};
    submit(&driver, cut, 2);
    assert_int_equal(cut[1].bytes[0], VIRTIO_BLK_S_IOERR);
    const struct buffer no_status[] = {header(&driver, VIRTIO_BLK_T_OUT, 0),
                                       driver_readable(&driver, NULL, BLOCK)};
    assert_int_equal(submit(&driver, no_status, 2), 0);
    assert_false(files_exist("disk.000000001"));
    assert_int_equal(driver.faults, 0);
}

static void an_image_is_read_only_whatever_was_negotiated(unused_state)
{
    struct error error;
    uint8_t contents[BLOCK];
    memset(contents, 9, BLOCK);
    assert_succeeds(files_replace("image", contents, BLOCK, DURABILITY_PROCESS, &error));
    scoped(disk_cleanup) struct disk *disk = disk_open_image("image", &error);
    scoped_driver struct driver driver;
    start(&driver, disk);
    assert_true(driver_read(&driver, VIRTIO_MMIO_DEVICE_FEATURES) & FEATURE(VIRTIO_BLK_F_RO));
    assert_int_equal(fill(&driver, 0, BLOCK, 7), VIRTIO_BLK_S_IOERR);
    assert_int_equal(clear(&driver, VIRTIO_BLK_T_DISCARD, 0, SECTORS), VIRTIO_BLK_S_IOERR);
    expect_block(&driver, 0, 9);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(blocks_are_written_discarded_and_zeroed),
        scratch_test(a_flush_makes_writes_survive_a_kill),
        scratch_test(requests_wait_for_room_on_the_host),
        scratch_test(a_waiting_request_goes_through_a_save),
        scratch_test(a_reset_ends_the_wait),
        scratch_test(what_may_be_lost_is_an_error),
        scratch_test(buffers_may_be_divided_anywhere),
        scratch_test(bad_requests_fail_and_change_nothing),
        scratch_test(an_image_is_read_only_whatever_was_negotiated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
