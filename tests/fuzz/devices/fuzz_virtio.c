/*
 * The virtio-mmio registers and the rings, under each device in turn. The input writes registers
 * and any byte of guest memory, and damages saved state.
 *
 * Memory is two small regions with poison between them, so ASan sees a step outside either.
 *
 * Covers: devices/virtio devices/balloon devices/fs/transport
 */
#include <linux/fuse.h>
#include <sanitizer/asan_interface.h>
#include <string.h>
#include <sys/eventfd.h>

#include "devices/balloon/balloon.h"
#include "devices/blk/blk.h"
#include "devices/fs/transport/virtio_fs.h"
#include "devices/vsock/vsock.h"
#include "tests/fuzz/script.h"
#include "tests/unit/devices/driver.h"
#include "vmm/base/files.h"

enum {
    REGION_SIZE = 2 * GUEST_PAGE_SIZE,
    HIGH_OFFSET = REGION_SIZE + GUEST_PAGE_SIZE,
    MAPPING_SIZE = HIGH_OFFSET + REGION_SIZE,
    /* Where START puts each queue's rings. */
    RINGS_SIZE = 1024,
    AVAILABLE_OFFSET = 512,
    USED_OFFSET = 640,
    /* Where the seeds put things. */
    TABLE = 3 * RINGS_SIZE,
    BUFFER = GUEST_PAGE_SIZE,
};
#define HIGH_ADDRESS (UINT64_C(1) << 32)

enum kind {
    BALLOON,
    BLOCK,
    VSOCK,
    FILES,
    KIND_COUNT
};

enum operation {
    START,    /* features, queue size */
    WRITE,    /* offset, value */
    ACCESS,   /* offset, size, whether to write, value */
    STORE,    /* address, size, value */
    DESCRIBE, /* address, then the four fields of a descriptor */
    OFFER,    /* queue, head */
    STEP,     /* a turn of the device's thread */
    MIGRATE,  /* how many bytes of the state to damage, then the place and value of each */
    OPERATION_COUNT,
};

struct rig {
    struct driver driver;
    enum kind kind;
    uint32_t queue_size;
    uint8_t *expected; /* memory as the guest last saw it */
    uint64_t dirty, freed;
    struct disk *disk;
    struct fs_server *server;
    int listener;
};

static struct virtio *virtio_of(const struct rig *rig)
{
    return (struct virtio *)rig->driver.device;
}

static void ignore_note(void *context, const char *message)
{
    (void)context;
    (void)message;
}

static void count_fault(void *context, const char *message)
{
    fuzz_require(strstr(message, "the guest corrupted"));
    ((struct rig *)context)->driver.faults++;
}

static void check_release(void *context, void *host, size_t size)
{
    const struct rig *rig = context;
    uint64_t offset = (uint8_t *)host - rig->driver.memory.host;
    fuzz_require(offset < MAPPING_SIZE && size <= REGION_SIZE &&
                 offset % HIGH_OFFSET + size <= REGION_SIZE);
}

static int refuse_connection(void *context, struct loop *loop, uint32_t port)
{
    (void)context;
    (void)loop;
    (void)port;
    return -1;
}

static void plug(struct rig *rig)
{
    const struct device_wiring *wiring = &rig->driver.wiring;
    const struct vsock_config vsock = {.listener_fd = rig->listener, .connect = refuse_connection};
    struct device **device = &rig->driver.device;
    struct error error;
    if (rig->kind == BALLOON) {
        fuzz_succeeds(*device = balloon_create(wiring, check_release, rig, &error));
    } else if (rig->kind == BLOCK) {
        fuzz_succeeds(rig->disk = disk_open_image("image", &error));
        fuzz_succeeds(*device = blk_create(wiring, rig->disk, &error));
    } else if (rig->kind == VSOCK) {
        fuzz_succeeds(*device = vsock_create(wiring, &vsock, &error));
    } else {
        fuzz_succeeds(rig->server = fs_server_create(&(struct fs_server_config){0}, &error));
        fuzz_succeeds(*device = virtio_fs_create(wiring, "tag", rig->server, &error));
    }
}

static void unplug(struct rig *rig, struct wire_writer *state)
{
    driver_unplug(&rig->driver, state);
    if (rig->disk)
        disk_destroy(take_pointer(&rig->disk));
    if (rig->server)
        fs_server_destroy(take_pointer(&rig->server));
}

static void start(struct rig *rig, struct wire_reader *script)
{
    struct driver *driver = &rig->driver;
    driver_negotiate(driver, script_next(script) ^ FEATURE(VIRTIO_F_VERSION_1));
    rig->queue_size = script_next(script);
    for (uint32_t queue = 0; queue < VIRTIO_QUEUE_LIMIT; queue++) {
        driver_write(driver, VIRTIO_MMIO_QUEUE_SEL, queue);
        driver_write(driver, VIRTIO_MMIO_QUEUE_NUM, rig->queue_size);
        driver_write(driver, VIRTIO_MMIO_QUEUE_DESC_LOW, queue * RINGS_SIZE);
        driver_write(driver, VIRTIO_MMIO_QUEUE_AVAIL_LOW, queue * RINGS_SIZE + AVAILABLE_OFFSET);
        driver_write(driver, VIRTIO_MMIO_QUEUE_USED_LOW, queue * RINGS_SIZE + USED_OFFSET);
        driver_write(driver, VIRTIO_MMIO_QUEUE_READY, 1);
    }
    driver_go(driver);
}

static void access_register(struct rig *rig, struct wire_reader *script)
{
    uint64_t offset = script_below(script, VIRTIO_WINDOW_SIZE);
    uint32_t size = 1 + (script_next(script) - 1) % sizeof(uint64_t);
    bool write = script_below(script, 2);
    uint64_t value = script_next(script);
    scoped_free void *data = memcpy(allocate(size, 1), &value, size);
    rig->driver.device->operations->access(rig->driver.device, offset, data, size, write);
}

/* The guest's own stores do not go through the door that is under test. */
static void store(struct rig *rig, uint64_t address, const void *bytes, size_t size)
{
    uint64_t inside = address % REGION_SIZE;
    uint64_t offset = (address & HIGH_ADDRESS ? HIGH_OFFSET : 0) + inside;
    if (inside + size <= REGION_SIZE) {
        memcpy(rig->driver.memory.host + offset, bytes, size);
        memcpy(rig->expected + offset, bytes, size);
    }
}

static void store_number(struct rig *rig, struct wire_reader *script)
{
    uint64_t address = script_next(script);
    size_t size = script_below(script, sizeof(uint64_t) + 1);
    store(rig, address, &(uint64_t){script_next(script)}, size);
}

static void describe(struct rig *rig, struct wire_reader *script)
{
    uint64_t address = script_next(script);
    struct vring_desc descriptor = {.addr = script_next(script)};
    descriptor.len = script_next(script);
    descriptor.flags = script_next(script);
    descriptor.next = script_next(script);
    store(rig, address, &descriptor, sizeof descriptor);
}

static void offer(struct rig *rig, struct wire_reader *script)
{
    uint64_t ring = script_below(script, VIRTIO_QUEUE_LIMIT) * RINGS_SIZE + AVAILABLE_OFFSET;
    uint16_t head = script_next(script);
    uint16_t index = ((const struct vring_avail *)(rig->expected + ring))->idx;
    uint64_t slot = index % (rig->queue_size ?: 1);
    store(rig, ring + offsetof(struct vring_avail, ring) + slot * sizeof head, &head, sizeof head);
    store(rig, ring + offsetof(struct vring_avail, idx), &(uint16_t){index + 1}, sizeof index);
}

/* A page that changed without a mark would be missing from the next snapshot. */
static void check_changes_are_marked(struct rig *rig)
{
    for (size_t offset = 0; offset < MAPPING_SIZE; offset += GUEST_PAGE_SIZE) {
        const uint8_t *page = rig->driver.memory.host + offset;
        if (offset != REGION_SIZE && memcmp(page, rig->expected + offset, GUEST_PAGE_SIZE) != 0) {
            fuzz_require(rig->dirty >> offset / GUEST_PAGE_SIZE & 1);
            memcpy(rig->expected + offset, page, GUEST_PAGE_SIZE);
        }
    }
    rig->dirty = 0;
}

static void step(struct rig *rig)
{
    struct virtio *virtio = virtio_of(rig);
    bool was_broken = virtio->status & VIRTIO_CONFIG_S_NEEDS_RESET;
    bool serving = (virtio->status & VIRTIO_CONFIG_S_DRIVER_OK) && !was_broken;
    uint16_t used_before[VIRTIO_QUEUE_LIMIT];
    for (size_t index = 0; index < VIRTIO_QUEUE_LIMIT; index++)
        used_before[index] = virtio->queues[index].next_used;
    rig->driver.faults = 0;
    virtio_step(virtio);
    check_changes_are_marked(rig);

    bool broken = was_broken;
    for (size_t index = 0; index < VIRTIO_QUEUE_LIMIT; index++) {
        fuzz_require(serving || virtio->queues[index].next_used == used_before[index]);
        broken |= virtio->queues[index].corruption != NULL;
    }
    fuzz_require(broken == !!(virtio->status & VIRTIO_CONFIG_S_NEEDS_RESET));
    fuzz_require(rig->driver.faults == (broken && !was_broken));
}

/* Whatever state a guest can bring about must be restored, and to the same. */
static void migrate(struct rig *rig, struct wire_reader *script)
{
    scoped_writer struct wire_writer state = {0}, again = {0};
    struct error error;
    unplug(rig, &state);
    plug(rig);
    fuzz_succeeds(driver_restore(&rig->driver, state.data, state.size, &error));
    unplug(rig, &again);
    fuzz_require(again.size == state.size && memcmp(again.data, state.data, state.size) == 0);

    for (uint64_t count = script_below(script, 8); count > 0 && state.size > 0; count--) {
        size_t place = script_below(script, state.size);
        uint64_t value = script_next(script);
        state.data[place] = value;
        if (value > UINT8_MAX)
            state.size = place;
    }
    plug(rig);
    if (!driver_restore(&rig->driver, state.data, state.size, &error)) {
        unplug(rig, &again);
        plug(rig);
    }
}

static void perform(struct rig *rig, struct wire_reader *script)
{
    switch (script_below(script, OPERATION_COUNT)) {
    case START:
        start(rig, script);
        break;
    case WRITE: {
        uint64_t offset = script_below(script, VIRTIO_WINDOW_SIZE);
        driver_write(&rig->driver, offset, script_next(script));
        break;
    }
    case ACCESS:
        access_register(rig, script);
        break;
    case STORE:
        store_number(rig, script);
        break;
    case DESCRIBE:
        describe(rig, script);
        break;
    case OFFER:
        offer(rig, script);
        break;
    case STEP:
        step(rig);
        break;
    default:
        migrate(rig, script);
    }
}

void fuzz_one(const uint8_t *data, size_t size)
{
    struct wire_reader script = wire_reader_of(data, size);
    scoped_free uint8_t *host = allocate(MAPPING_SIZE, 1);
    scoped_free uint8_t *expected = allocate(MAPPING_SIZE, 1);
    scoped_fd int interrupt_fd = eventfd(0, EFD_NONBLOCK), doorbell_fd = eventfd(0, EFD_NONBLOCK);
    scoped_fd int never_ready = eventfd(0, EFD_NONBLOCK);
    ASAN_POISON_MEMORY_REGION(host + REGION_SIZE, HIGH_OFFSET - REGION_SIZE);
    struct rig rig = {
        .kind = script_below(&script, KIND_COUNT), .expected = expected, .listener = never_ready};
    rig.driver.memory = (struct guest_memory){
        .host = host,
        .size = MAPPING_SIZE,
        .regions = {{0, 0, REGION_SIZE}, {HIGH_ADDRESS, HIGH_OFFSET, REGION_SIZE}},
        .dirty = &rig.dirty,
        .freed = &rig.freed,
    };
    rig.driver.wiring = (struct device_wiring){
        &rig.driver.memory, interrupt_fd, doorbell_fd, ignore_note, count_fault, &rig, NULL};
    plug(&rig);
    while (script_continues(&script))
        perform(&rig, &script);
    step(&rig);
    scoped_writer struct wire_writer state = {0};
    unplug(&rig, &state);
}

/* In each queue a direct chain and an indirect one, around a save. */
static void put_requests(struct wire_writer *seed, enum kind kind)
{
    const uint64_t features =
        FEATURE(VIRTIO_RING_F_INDIRECT_DESC) | FEATURE(VIRTIO_RING_F_EVENT_IDX);
    script_put(seed, kind, START, kind % 2 ? features : FEATURE(VIRTIO_RING_F_INDIRECT_DESC), 8);
    if (kind == VSOCK)
        script_put(seed, STORE, BUFFER, 8, VSOCK_GUEST_CID, STORE, BUFFER + 8, 8, VSOCK_HOST_CID);
    if (kind == FILES)
        script_put(seed, STORE, BUFFER + 4, 4, FUSE_INIT, STORE, BUFFER + 40, 4, 7, STORE,
                   BUFFER + 44, 4, 38);
    script_put(seed, DESCRIBE, TABLE, BUFFER, 16, VRING_DESC_F_NEXT, 1);
    script_put(seed, DESCRIBE, TABLE + 16, HIGH_ADDRESS, 4097, VRING_DESC_F_WRITE, 0);
    for (uint64_t queue = 0; queue < VIRTIO_QUEUE_LIMIT; queue++) {
        uint64_t table = queue * RINGS_SIZE;
        script_put(seed, DESCRIBE, table, BUFFER, 64, VRING_DESC_F_NEXT, 1);
        script_put(seed, DESCRIBE, table + 16, HIGH_ADDRESS, 128, VRING_DESC_F_WRITE, 0);
        script_put(seed, DESCRIBE, table + 32, TABLE, 32, VRING_DESC_F_INDIRECT, 0);
        script_put(seed, OFFER, queue, 0, STEP, OFFER, queue, 2);
    }
    script_put(seed, MIGRATE, 0, STEP, ACCESS, VIRTIO_MMIO_INTERRUPT_STATUS, 4, false, 0);
    script_put(seed, WRITE, VIRTIO_MMIO_INTERRUPT_ACK, 1, OFFER, 0, 9, STEP, MIGRATE, 1, 4, 0);
}

void fuzz_seed(struct fuzz_seeds *seeds)
{
    static const char *const names[KIND_COUNT] = {"balloon", "block", "vsock", "files"};
    uint8_t image[2 * LAYER_BLOCK_SIZE];
    struct error error;
    memset(image, 1, sizeof image);
    fuzz_succeeds(files_replace("image", image, sizeof image, DURABILITY_PROCESS, &error));
    struct wire_writer seed = {0};
    for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
        put_requests(&seed, kind);
        fuzz_add_written(seeds, names[kind], &seed);
    }
    script_put(&seed, BLOCK);
    for (uint64_t offset = 0; offset <= VIRTIO_MMIO_CONFIG; offset += 4)
        script_put(&seed, ACCESS, offset, 4, false, 0, WRITE, offset, 1);
    fuzz_add_written(seeds, "registers", &seed);
}
