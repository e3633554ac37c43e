/*
 * virtio-blk over a layered disk, against a model that predicts each status and each byte read.
 * Between requests the disk is frozen, compacted, or abandoned after a flush and recovered.
 *
 * Covers: devices/blk vmm/shared/layers/disk.c
 */
#include <linux/virtio_blk.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "devices/blk/blk.h"
#include "tests/fuzz/devices/exchange.h"
#include "tests/fuzz/script.h"
#include "vmm/base/files.h"
#include "vmm/shared/layers/chain.h"
#include "vmm/shared/layers/generation.h"

enum {
    BLOCK = LAYER_BLOCK_SIZE,
    SECTORS = BLOCK / 512, /* in a block */
    /* Small numbers name the blocks at each end. The last lie across two pages of the map. */
    WINDOW = 16,
    BLOCK_COUNT = 4 * BLOCK + WINDOW / 2,
    TRANSFER_LIMIT = 8 * BLOCK,
};

enum operation {
    READ,    /* place, size, division */
    WRITE,   /* likewise */
    DISCARD, /* place, size in sectors, division */
    ZERO,    /* likewise */
    FLUSH,
    ANY, /* type, sector, bytes in the request, bytes of room, division */
    FREEZE,
    CRASH,
    OPERATION_COUNT,
};

struct rig {
    struct driver *driver;
    struct disk *disk;
    bool read_only;
    uint32_t generation;
    uint16_t writes;
    uint16_t contents[BLOCK_COUNT]; /* the offset of each block in the pattern; 0: zeros */
};

static void plug(struct rig *rig)
{
    scoped_text_list struct text_list names = {0};
    struct error error;
    fuzz_succeeds(files_list("layers", &names, &error));
    const struct disk_config config = {
        .directory = "layers", .names = &names, .kind = "disk", .generation = ++rig->generation};
    fuzz_succeeds(rig->disk = rig->read_only ? disk_open_image("image", &error)
                                             : disk_open(&config, &error));
    fuzz_succeeds(rig->driver->device = blk_create(&rig->driver->wiring, rig->disk, &error));
}

static void unplug(struct rig *rig, struct wire_writer *state)
{
    driver_unplug(rig->driver, state);
    disk_destroy(take_pointer(&rig->disk));
}

static bool fits(uint64_t sector, uint64_t size)
{
    return sector % SECTORS == 0 && size % BLOCK == 0 && sector / SECTORS <= BLOCK_COUNT &&
           size / BLOCK <= BLOCK_COUNT - sector / SECTORS;
}

static bool model_read(const struct rig *rig, uint64_t sector, const uint8_t *data, size_t size)
{
    static const uint8_t zeros[BLOCK];
    if (!fits(sector, size))
        return false;
    for (size_t index = 0; index < size / BLOCK; index++) {
        uint16_t contents = rig->contents[sector / SECTORS + index];
        const uint8_t *expected = contents ? exchange_pattern(contents) : zeros;
        fuzz_require(memcmp(data + index * BLOCK, expected, BLOCK) == 0);
    }
    return true;
}

/* The block after one with the contents `first` holds the next that put_data made. */
static bool model_write(struct rig *rig, uint64_t sector, uint64_t size, uint16_t first)
{
    if (rig->read_only || !fits(sector, size))
        return false;
    for (size_t index = 0; index < size / BLOCK; index++)
        rig->contents[sector / SECTORS + index] = first ? first + index : 0;
    return true;
}

static uint16_t put_data(struct rig *rig, struct wire_writer *request, size_t size)
{
    uint16_t first = rig->writes + 1;
    for (size_t done = 0; done < size; done += BLOCK)
        wire_put_raw(request, exchange_pattern(++rig->writes),
                     size - done < BLOCK ? size - done : BLOCK);
    return first;
}

/* Returns the status that is due. `reply` is without its own. */
static uint8_t model(struct rig *rig, const struct wire_writer *request, uint16_t first,
                     const struct wire_writer *reply)
{
    struct wire_reader fields = wire_reader_of(request->data, request->size);
    struct virtio_blk_outhdr header;
    struct virtio_blk_discard_write_zeroes range;
    wire_get_raw(&fields, &header, sizeof header);
    bool done;
    if (fields.failed) {
        done = false;
    } else if (header.type == VIRTIO_BLK_T_IN) {
        done = model_read(rig, header.sector, reply->data, reply->size);
    } else if (header.type == VIRTIO_BLK_T_OUT) {
        done = model_write(rig, header.sector, fields.size, first);
    } else if (header.type == VIRTIO_BLK_T_DISCARD || header.type == VIRTIO_BLK_T_WRITE_ZEROES) {
        wire_get_raw(&fields, &range, sizeof range);
        done = wire_finished(&fields) &&
               model_write(rig, range.sector, (uint64_t)range.num_sectors * 512, 0);
    } else if (header.type == VIRTIO_BLK_T_FLUSH) {
        done = true;
    } else {
        return VIRTIO_BLK_S_UNSUPP;
    }
    return done ? VIRTIO_BLK_S_OK : VIRTIO_BLK_S_IOERR;
}

static void submit(struct rig *rig, const struct wire_writer *request, uint16_t first,
                   uint32_t room, uint16_t division)
{
    struct exchange exchange;
    struct vring_used_elem used;
    scoped_writer struct wire_writer reply = {0};
    exchange_offer(&exchange, rig->driver, 0, request, room, division);
    driver_run(rig->driver);
    fuzz_require(driver_take(rig->driver, 0, &used) && used.id == exchange.head);
    fuzz_require(used.len == room);
    exchange_gather(&exchange, &reply);
    /* A request with no room for its status is not carried out. */
    if (room > 0) {
        uint8_t status = reply.data[--reply.size];
        fuzz_require(status == model(rig, request, first, &reply));
    }
}

static struct wire_writer request_for(uint32_t type, uint64_t sector)
{
    struct wire_writer request = {0};
    wire_put_raw(&request, &(struct virtio_blk_outhdr){.type = type, .sector = sector},
                 sizeof(struct virtio_blk_outhdr));
    return request;
}

static uint64_t next_sector(struct wire_reader *script)
{
    uint64_t place = script_next(script);
    if (place > UINT8_MAX)
        return place;
    place %= 2 * WINDOW;
    return (place < WINDOW ? place : BLOCK_COUNT - 2 * WINDOW + place) * SECTORS;
}

/* Small numbers count blocks, and others count units. */
static uint64_t next_size(struct wire_reader *script, uint64_t units_in_block)
{
    uint64_t size = script_next(script);
    return size > UINT8_MAX ? size : size % 8 * units_in_block;
}

static void transfer(struct rig *rig, struct wire_reader *script, uint32_t type)
{
    scoped_writer struct wire_writer request = request_for(type, next_sector(script));
    uint32_t size = next_size(script, BLOCK) % TRANSFER_LIMIT;
    uint16_t first = put_data(rig, &request, type == VIRTIO_BLK_T_OUT ? size : 0);
    submit(rig, &request, first, type == VIRTIO_BLK_T_IN ? size + 1 : 1, script_next(script));
}

static void clear(struct rig *rig, struct wire_reader *script, uint32_t type)
{
    scoped_writer struct wire_writer request = request_for(type, 0);
    struct virtio_blk_discard_write_zeroes range = {.sector = next_sector(script)};
    range.num_sectors = next_size(script, SECTORS);
    wire_put_raw(&request, &range, sizeof range);
    submit(rig, &request, 0, 1, script_next(script));
}

static void flush(struct rig *rig)
{
    scoped_writer struct wire_writer request = request_for(VIRTIO_BLK_T_FLUSH, 0);
    submit(rig, &request, 0, 1, 0);
}

static void submit_any(struct rig *rig, struct wire_reader *script)
{
    uint32_t type = script_next(script);
    scoped_writer struct wire_writer request = request_for(type, script_next(script));
    size_t size = script_below(script, TRANSFER_LIMIT);
    uint16_t first = put_data(rig, &request, size);
    request.size = size;
    uint32_t room = script_below(script, TRANSFER_LIMIT);
    submit(rig, &request, first, room, script_next(script));
}

static void freeze(struct rig *rig)
{
    struct error error;
    bool compacted;
    if (!rig->read_only)
        fuzz_succeeds(disk_freeze(rig->disk, ++rig->generation, &error) &&
                      chain_compact("layers", "disk", &compacted, &error) &&
                      disk_reload(rig->disk, &error));
}

static void crash(struct rig *rig)
{
    scoped_writer struct wire_writer state = {0};
    scoped_free char *path = generation_path("layers", "disk", rig->generation);
    struct error error;
    flush(rig);
    unplug(rig, &state);
    fuzz_succeeds(!files_exist(path) || disk_recover_layer(path, &error));
    plug(rig);
    fuzz_succeeds(driver_restore(rig->driver, state.data, state.size, &error));
}

static void perform(struct rig *rig, struct wire_reader *script)
{
    enum operation operation = script_below(script, OPERATION_COUNT);
    if (operation == READ || operation == WRITE)
        transfer(rig, script, operation == READ ? VIRTIO_BLK_T_IN : VIRTIO_BLK_T_OUT);
    else if (operation == DISCARD || operation == ZERO)
        clear(rig, script, operation == ZERO ? VIRTIO_BLK_T_WRITE_ZEROES : VIRTIO_BLK_T_DISCARD);
    else if (operation == FLUSH)
        flush(rig);
    else if (operation == ANY)
        submit_any(rig, script);
    else if (operation == FREEZE)
        freeze(rig);
    else
        crash(rig);
}

static void read_window(struct rig *rig, uint64_t block)
{
    scoped_writer struct wire_writer request = request_for(VIRTIO_BLK_T_IN, block * SECTORS);
    submit(rig, &request, 0, WINDOW * BLOCK + 1, 0);
}

static void make_blank_disk(void)
{
    scoped_layer struct layer layer = LAYER_CLOSED;
    scoped_free char *path = generation_path("layers", "disk", 0);
    struct error error;
    fuzz_succeeds(files_remove_tree("layers", &error) && mkdir("layers", 0700) == 0 &&
                  layer_create(&layer, path, BLOCK_COUNT, &error) && layer_seal(&layer, &error));
}

void fuzz_one(const uint8_t *data, size_t size)
{
    struct wire_reader script = wire_reader_of(data, size);
    struct rig rig = {.driver = exchange_driver(), .read_only = script_next(&script) == true};
    make_blank_disk();
    rig.contents[0] = rig.writes = rig.read_only;
    plug(&rig);
    driver_start(rig.driver, FEATURE(VIRTIO_RING_F_EVENT_IDX));
    while (script_continues(&script) && rig.writes < UINT16_MAX / 2)
        perform(&rig, &script);
    read_window(&rig, 0);
    read_window(&rig, BLOCK_COUNT - WINDOW);
    scoped_writer struct wire_writer state = {0};
    unplug(&rig, &state);
}

void fuzz_seed(struct fuzz_seeds *seeds)
{
    struct error error;
    fuzz_succeeds(files_replace("image", exchange_pattern(1), BLOCK, DURABILITY_PROCESS, &error));
    fuzz_require(truncate("image", (off_t)BLOCK_COUNT * BLOCK) == 0);
    struct wire_writer seed = {0};
    for (int read_only = 0; read_only < 2; read_only++) {
        script_put(&seed, read_only, WRITE, 1, 4, 0, WRITE, WINDOW + 6, 4, 50000, FREEZE);
        script_put(&seed, DISCARD, 2, 1, 9, ZERO, WINDOW + 7, 2, 0, WRITE, 3, 1, 700, CRASH);
        script_put(&seed, READ, 0, 7, 30000, READ, 2 * WINDOW - 1, 2, 0, WRITE, 257, 1, 0, FLUSH);
        script_put(&seed, ANY, VIRTIO_BLK_T_GET_ID, 0, 16, 21, 0, ANY, 0, 0, 15, 1, 0);
        script_put(&seed, ANY, VIRTIO_BLK_T_OUT, 0, 16 + BLOCK, 0, 0, DISCARD, 1, UINT32_MAX, 0);
        fuzz_add_written(seeds, read_only ? "image" : "layers", &seed);
    }
    script_put(&seed, false);
    for (uint64_t block = 0; block < 24; block++)
        script_put(&seed, block % 3 == 2 ? DISCARD : WRITE, block, 2, 0, FREEZE);
    fuzz_add_written(seeds, "compaction", &seed);
}
