/*
 * Every device at once, as in the monitor: each on its own thread and driven by a vCPU that
 * sometimes resets it, while another vCPU works the registers and the main thread quiesces and
 * saves. It is written for ThreadSanitizer, so the test's own threads share as little as they can.
 */
#include "tests/unit/devices/driver.h"

#include <linux/fuse.h>
#include <linux/serial_reg.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_vsock.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "devices/balloon/balloon.h"
#include "devices/blk/blk.h"
#include "devices/fs/transport/virtio_fs.h"
#include "devices/serial/serial.h"
#include "devices/vsock/vsock.h"
#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/base/unix_socket.h"

enum {
    BLOCK,
    FILES,
    VSOCK,
    BALLOON,
    DEVICE_COUNT
};

enum {
    LEAST_ROUNDS = 100, /* of each driver */
    LEAST_SAVES = 20,
    ROUNDS_BETWEEN_RESETS = 8,
    DISK_BLOCKS = 16,
};

struct vcpu {
    struct board *board;
    struct driver driver;
    void (*work)(struct driver *driver, uint32_t round);
    pthread_t thread;
};

struct board {
    struct vcpu vcpus[DEVICE_COUNT];
    struct device *serial;
    unsigned lines; /* under the serial port's lock */
    struct disk *disk;
    struct fs_server *server;
    int listener;
    uint64_t dirty[DRIVER_MEMORY_SIZE / GUEST_PAGE_SIZE / 64]; /* one for all, as in a guest */
    /* Atomic, and relaxed so that they order nothing. */
    unsigned saves, finished;
};

static uint32_t exchange(struct driver *driver, uint32_t queue, const struct buffer *buffers,
                         size_t count)
{
    struct vring_used_elem used;
    driver_offer(driver, queue, buffers, count);
    while (!driver_take(driver, queue, &used)) {
        io_wait(driver->wiring.interrupt_fd, POLLIN, -1);
        driver_interrupted(driver);
        driver_write(driver, VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
    }
    return used.len;
}

static void transfer_block(struct driver *driver, uint32_t type, uint32_t block, struct buffer data)
{
    const struct virtio_blk_outhdr header = {.type = type, .sector = 8 * (block % DISK_BLOCKS)};
    const struct buffer buffers[] = {driver_readable(driver, &header, sizeof header), data,
                                     driver_writable(driver, 1)};
    exchange(driver, 0, buffers, 3);
    assert_int_equal(buffers[2].bytes[0], VIRTIO_BLK_S_OK);
}

static void work_block(struct driver *driver, uint32_t round)
{
    struct buffer written = driver_readable(driver, NULL, LAYER_BLOCK_SIZE);
    struct buffer read = driver_writable(driver, LAYER_BLOCK_SIZE);
    memcpy(written.bytes, &round, sizeof round);
    transfer_block(driver, VIRTIO_BLK_T_OUT, round, written);
    transfer_block(driver, VIRTIO_BLK_T_IN, round, read);
    assert_memory_equal(read.bytes, written.bytes, LAYER_BLOCK_SIZE);
}

/* Returns the node that the reply starts with, if it is an entry. */
static uint64_t call_server(struct driver *driver, uint32_t opcode, uint64_t node, const void *body,
                            uint32_t size)
{
    const struct fuse_in_header header = {.opcode = opcode, .nodeid = node};
    const struct buffer buffers[] = {driver_readable(driver, &header, sizeof header),
                                     driver_readable(driver, body, size),
                                     driver_writable(driver, sizeof(struct fuse_out_header)),
                                     driver_writable(driver, sizeof(struct fuse_entry_out))};
    exchange(driver, 1, buffers, 4);
    assert_int_equal(((const struct fuse_out_header *)buffers[2].bytes)->error, 0);
    return ((const struct fuse_entry_out *)buffers[3].bytes)->nodeid;
}

static void work_files(struct driver *driver, uint32_t round)
{
    const struct fuse_init_in init = {.major = FUSE_KERNEL_VERSION, .minor = 38};
    if (round % ROUNDS_BETWEEN_RESETS == 0)
        call_server(driver, FUSE_INIT, 0, &init, sizeof init);
    uint64_t share = call_server(driver, FUSE_LOOKUP, FUSE_ROOT_ID, "share", sizeof "share");
    call_server(driver, FUSE_LOOKUP, share, "listener", sizeof "listener");
}

static void work_vsock(struct driver *driver, uint32_t round)
{
    const struct virtio_vsock_hdr request = {.src_cid = VSOCK_GUEST_CID,
                                             .dst_cid = VSOCK_HOST_CID,
                                             .src_port = round,
                                             .dst_port = 1,
                                             .type = VIRTIO_VSOCK_TYPE_STREAM,
                                             .op = VIRTIO_VSOCK_OP_REQUEST,
                                             .buf_alloc = 100};
    const uint16_t replies[] = {VIRTIO_VSOCK_OP_RESPONSE, VIRTIO_VSOCK_OP_RW,
                                VIRTIO_VSOCK_OP_SHUTDOWN};
    struct buffer packet = driver_readable(driver, &request, sizeof request);
    exchange(driver, 1, &packet, 1);
    for (size_t index = 0; index < ARRAY_LENGTH(replies); index++) {
        packet = driver_writable(driver, sizeof request + 100);
        exchange(driver, 0, &packet, 1);
        assert_int_equal(((const struct virtio_vsock_hdr *)packet.bytes)->op, replies[index]);
    }
}

static void work_balloon(struct driver *driver, uint32_t round)
{
    (void)round;
    struct buffer page = driver_writable(driver, GUEST_PAGE_SIZE);
    exchange(driver, 2, &page, 1);
    assert_int_equal(page.bytes[0], 0);
}

static void print_line(struct board *board)
{
    for (const char *letter = "a\n"; *letter; letter++)
        board->serial->operations->access(board->serial, UART_TX, &(char){*letter}, 1, true);
}

static void *drive(void *context)
{
    struct vcpu *vcpu = context;
    struct board *board = vcpu->board;
    uint32_t round = 0;
    while (round < LEAST_ROUNDS || __atomic_load_n(&board->saves, __ATOMIC_RELAXED) < LEAST_SAVES) {
        if (round % ROUNDS_BETWEEN_RESETS == 0)
            driver_set_up(&vcpu->driver, 0);
        vcpu->work(&vcpu->driver, round++);
        print_line(board);
    }
    __atomic_fetch_add(&board->finished, 1, __ATOMIC_RELAXED);
    return (void *)(uintptr_t)round;
}

static bool is_finished(const struct board *board)
{
    return __atomic_load_n(&board->finished, __ATOMIC_RELAXED) == DEVICE_COUNT;
}

static void *meddle(void *context)
{
    struct board *board = context;
    while (!is_finished(board)) {
        for (size_t index = 0; index < DEVICE_COUNT; index++) {
            struct driver *driver = &board->vcpus[index].driver;
            for (uint64_t offset = 0; offset <= VIRTIO_MMIO_CONFIG; offset += 4)
                driver_read(driver, offset);
            driver_write(driver, VIRTIO_MMIO_DEVICE_FEATURES_SEL, 1);
            driver_write(driver, VIRTIO_MMIO_QUEUE_NOTIFY, 0);
            driver_write(driver, VIRTIO_MMIO_INTERRUPT_ACK, UINT32_MAX);
        }
        usleep(100);
    }
    return NULL;
}

static int greet(void *context, struct loop *loop, uint32_t port)
{
    (void)context;
    (void)loop;
    (void)port;
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    assert_int_equal(write(ends[0], "hello", 5), 5);
    close(ends[0]);
    return ends[1];
}

static void release_pages(void *context, void *host, size_t size)
{
    memset(host, 0, size);
    guest_memory_mark_freed(context, host, size);
}

static void count_line(void *context, const char *line, size_t size)
{
    (void)line;
    (void)size;
    ((struct board *)context)->lines++;
}

static void open_backends(struct board *board)
{
    struct error error;
    scoped_layer struct layer layer = LAYER_CLOSED;
    scoped_text_list struct text_list names = {0};
    assert_succeeds(layer_create(&layer, "disk.000000000", DISK_BLOCKS, &error) &&
                    layer_seal(&layer, &error) && files_list(".", &names, &error));
    const struct disk_config disk = {
        .directory = ".", .names = &names, .kind = "disk", .generation = 1};
    const struct fs_server_config files = {
        .shares = &(struct fs_share){.name = "share", .host_path = "."}, .share_count = 1};
    assert_succeeds(board->disk = disk_open(&disk, &error));
    assert_succeeds(board->server = fs_server_create(&files, &error));
    assert_succeeds((board->listener = unix_socket_listen("listener", &error)) >= 0);
}

static void plug(struct board *board, size_t index)
{
    struct vcpu *vcpu = &board->vcpus[index];
    struct driver *driver = &vcpu->driver;
    const struct vsock_config vsock = {.listener_fd = board->listener, .connect = greet};
    struct error error;
    vcpu->board = board;
    driver_open(driver);
    munmap(driver->memory.dirty, sizeof board->dirty);
    driver->memory.dirty = board->dirty;
    if (index == BLOCK)
        driver->device = blk_create(&driver->wiring, board->disk, &error);
    else if (index == FILES)
        driver->device = virtio_fs_create(&driver->wiring, "tag", board->server, &error);
    else if (index == VSOCK)
        driver->device = vsock_create(&driver->wiring, &vsock, &error);
    else
        driver->device = balloon_create(&driver->wiring, release_pages, &driver->memory, &error);
    assert_succeeds(driver->device && driver->device->operations->resume(driver->device, &error));
}

/* Harsher than the monitor, which stops the vCPUs first. */
static void save(struct board *board, uint32_t number)
{
    scoped_writer struct wire_writer state = {0};
    struct error error;
    for (size_t index = 0; index < DEVICE_COUNT; index++) {
        struct device *device = board->vcpus[index].driver.device;
        device->operations->quiesce(device);
        device->operations->save(device, &state);
    }
    memset(board->dirty, 0, sizeof board->dirty);
    if (number < LEAST_SAVES)
        assert_succeeds(disk_freeze(board->disk, number + 2, &error));
    usleep(100);
    for (size_t word = 0; word < ARRAY_LENGTH(board->dirty); word++)
        assert_int_equal(board->dirty[word], 0);
    for (size_t index = 0; index < DEVICE_COUNT; index++) {
        struct device *device = board->vcpus[index].driver.device;
        assert_succeeds(device->operations->resume(device, &error));
    }
}

static void devices_work_while_they_are_reset_read_and_saved(unused_state)
{
    struct board board = {.vcpus = {[BLOCK].work = work_block,
                                    [FILES].work = work_files,
                                    [VSOCK].work = work_vsock,
                                    [BALLOON].work = work_balloon}};
    pthread_t meddler;
    open_backends(&board);
    for (size_t index = 0; index < DEVICE_COUNT; index++)
        plug(&board, index);
    board.serial = serial_create(&board.vcpus[0].driver.wiring, count_line, &board);
    for (struct vcpu *vcpu = board.vcpus; vcpu < board.vcpus + DEVICE_COUNT; vcpu++)
        assert_int_equal(pthread_create(&vcpu->thread, NULL, drive, vcpu), 0);
    assert_int_equal(pthread_create(&meddler, NULL, meddle, &board), 0);
    while (!is_finished(&board)) {
        save(&board, __atomic_fetch_add(&board.saves, 1, __ATOMIC_RELAXED));
        usleep(500);
    }

    uintptr_t rounds = 0;
    pthread_join(meddler, NULL);
    for (struct vcpu *vcpu = board.vcpus; vcpu < board.vcpus + DEVICE_COUNT; vcpu++) {
        void *result;
        pthread_join(vcpu->thread, &result);
        rounds += (uintptr_t)result;
        struct device *device = take_pointer(&vcpu->driver.device);
        device->operations->destroy(device);
        vcpu->driver.memory.dirty = NULL;
        assert_int_equal(vcpu->driver.faults, 0);
        driver_close(&vcpu->driver);
    }
    assert_int_equal(board.lines, rounds);
    board.serial->operations->destroy(board.serial);
    disk_destroy(board.disk);
    fs_server_destroy(board.server);
    close(board.listener);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(devices_work_while_they_are_reset_read_and_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
