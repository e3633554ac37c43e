#include "tests/fuzz/host/saves/layers.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"
#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/base/units.h"
#include "vmm/monitor/saving/memory_layers.h"
#include "vmm/shared/layers/disk.h"
#include "vmm/shared/layers/generation.h"

#define DIRECTORY "inside"

enum {
    MODELLED = 8, /* blocks, at the start; each begins with a mark that tells its origin */
    LAYER_LIMIT = 16,
    STEP_LIMIT = 32,
    BLOCK_COUNT_OFFSET = 16, /* in the header */
    /* Beyond these it takes too long to read a whole map, and to copy what an index claims. */
    RECOVERED_LIMIT = 1 << 15,
    COPIED_LIMIT = 256,
};

struct model {
    uint32_t marks[MODELLED]; /* 0: zeros */
    uint32_t generation;      /* the next */
};

static uint32_t mark_of(uint32_t generation, uint64_t block)
{
    return (generation + 1) << 8 | block;
}

/* The header says where its map and its index go. Returns the number of blocks that it claims. */
static uint64_t write_layer(const char *path, uint32_t generation, struct wire_reader layer)
{
    struct wire_reader header = wire_get_bytes(&layer);
    struct wire_reader index = wire_get_bytes(&layer);
    uint64_t count = 0;
    if (header.size >= BLOCK_COUNT_OFFSET + sizeof count)
        memcpy(&count, header.data + BLOCK_COUNT_OFFSET, sizeof count);
    count = MIN(count, LAYER_BLOCK_LIMIT);
    uint64_t index_offset = layer_map_offset(count) + layer_map_size(count);
    struct error error;
    scoped_fd int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    fuzz_require(fd >= 0 && ftruncate(fd, (off_t)index_offset) == 0);
    fuzz_succeeds(io_write_at(fd, header.data, MIN(header.size, LAYER_DATA_OFFSET), 0, &error) &&
                  io_write_at(fd, layer.data, layer.size, layer_map_offset(count), &error) &&
                  io_write_at(fd, index.data, index.size, index_offset, &error));
    for (uint64_t block = 0; block < MIN(count, MODELLED); block++) {
        uint32_t mark = mark_of(generation, block);
        fuzz_succeeds(io_write_at(fd, &mark, sizeof mark, layer_block_offset(block), &error));
    }
    return count;
}

static void check_extents(const struct extent_list *extents, uint64_t block_count)
{
    for (uint64_t index = 0, end = 0; index < extents->count; index++) {
        const struct extent *extent = &extents->items[index];
        fuzz_require(extent->first >= end && extent->count > 0);
        fuzz_require(extent->state == BLOCK_DATA || extent->state == BLOCK_ZERO);
        end = extent->first + extent->count;
        fuzz_require(end <= block_count);
    }
}

static bool add_layer(struct model *model, struct wire_reader input)
{
    scoped_free char *path = generation_path(DIRECTORY, KIND_ROOT_DISK, model->generation);
    uint64_t count = write_layer(path, model->generation, input);
    scoped_layer struct layer layer = LAYER_CLOSED;
    struct error error;
    if (count <= RECOVERED_LIMIT && !disk_recover_layer(path, &error))
        return false;
    if (files_exist(path) && !layer_open(&layer, path, O_RDONLY, &error))
        return false;
    check_extents(&layer.extents, layer.block_count);
    for (size_t index = 0; index < layer.extents.count; index++) {
        const struct extent *extent = &layer.extents.items[index];
        for (uint64_t block = extent->first; block < MIN(extent->first + extent->count, MODELLED);
             block++)
            model->marks[block] =
                extent->state == BLOCK_DATA ? mark_of(model->generation, block) : 0;
    }
    model->generation++;
    return true;
}

/* A page of zeros is one that the guest freed, and may come back as anything. */
static void check_as_memory(const struct model *model, const struct chain *chain, uint8_t page_size)
{
    scoped(guest_memory_destroy) struct guest_memory memory = {0};
    struct error error;
    fuzz_succeeds(guest_memory_create(&memory, MEBIBYTE, 0, MEBIBYTE, 0, &error));
    memory.host_page_size *= page_size & 1 ? 4 : 1;
    if (!memory_layers_map(&memory, chain, NULL, &error)) {
        fuzz_require(chain->block_count != MEBIBYTE / LAYER_BLOCK_SIZE);
        return;
    }
    for (size_t block = 0; block < MODELLED; block++)
        fuzz_require(!model->marks[block] || memcmp(memory.host + block * LAYER_BLOCK_SIZE,
                                                    &model->marks[block], sizeof(uint32_t)) == 0);
}

static struct disk *open_disk(const struct model *model)
{
    scoped_text_list struct text_list names = {0};
    struct error error;
    fuzz_succeeds(files_list(DIRECTORY, &names, &error));
    struct disk *disk = disk_open(
        &(struct disk_config){DIRECTORY, NULL, &names, KIND_ROOT_DISK, model->generation, true},
        &error);
    fuzz_succeeds(disk);
    return disk;
}

static void check_disk(const struct model *model, struct disk *disk)
{
    uint32_t blocks[MODELLED][LAYER_BLOCK_SIZE / sizeof(uint32_t)];
    size_t count = MIN(disk_block_count(disk), MODELLED);
    struct iovec whole = {blocks, count * LAYER_BLOCK_SIZE};
    struct error error;
    fuzz_succeeds(disk_read(disk, 0, &(struct vectors){&whole, 1, whole.iov_len}, &error));
    for (size_t block = 0; block < count; block++)
        fuzz_require(blocks[block][0] == model->marks[block]);
}

static void change_disk(struct model *model, struct disk *disk, uint32_t mark,
                        struct wire_reader *steps)
{
    uint64_t first = wire_get_u8(steps) % MODELLED;
    uint64_t count = wire_get_u8(steps) % (MODELLED - first) + 1;
    uint32_t blocks[MODELLED][LAYER_BLOCK_SIZE / sizeof(uint32_t)];
    for (size_t block = 0; block < count; block++)
        blocks[block][0] = mark;
    struct iovec whole = {blocks, count * LAYER_BLOCK_SIZE};
    struct error error;
    bool changed =
        mark ? disk_write(disk, first, &(struct vectors){&whole, 1, whole.iov_len}, &error)
             : disk_discard(disk, first, count, &error);
    fuzz_require(changed == (first + count <= disk_block_count(disk)));
    for (size_t block = first; changed && block < first + count; block++)
        model->marks[block] = mark;
}

/* Its monitor dies after a flush, and the next takes over. */
static void restart(struct model *model, struct disk **disk)
{
    scoped_free char *path = generation_path(DIRECTORY, KIND_ROOT_DISK, model->generation++);
    struct error error;
    fuzz_succeeds(disk_flush(*disk, &error));
    disk_destroy(*disk);
    fuzz_succeeds(!files_exist(path) || disk_recover_layer(path, &error));
    *disk = open_disk(model);
}

static void use_as_disk(struct model *model, struct wire_reader steps)
{
    scoped(disk_cleanup) struct disk *disk = open_disk(model);
    struct error error;
    check_disk(model, disk);
    for (uint32_t count = 1; count <= STEP_LIMIT && steps.size > 0; count++) {
        uint8_t step = wire_get_u8(&steps) % 5;
        if (step <= 1)
            change_disk(model, disk, step == 0 ? count : 0, &steps);
        else if (step == 2)
            fuzz_succeeds(disk_freeze(disk, ++model->generation, &error));
        else if (step == 3 && disk_block_count(disk) <= RECOVERED_LIMIT)
            restart(model, &disk);
        else if (step == 4 && disk_block_count(disk) <= COPIED_LIMIT)
            fuzz_succeeds(chain_compact(DIRECTORY, KIND_ROOT_DISK, &(bool){false}, &error) &&
                          disk_reload(disk, &error));
        check_disk(model, disk);
    }
}

bool layers_try(struct wire_reader input)
{
    struct model model = {0};
    uint8_t page_size = wire_get_u8(&input);
    struct wire_reader steps = wire_get_bytes(&input);
    while (input.size > 0 && !input.failed && model.generation < LAYER_LIMIT) {
        if (!add_layer(&model, wire_get_bytes(&input)))
            return false;
    }
    scoped_text_list struct text_list names = {0};
    scoped_chain struct chain chain = {0};
    struct error error;
    fuzz_succeeds(files_list(DIRECTORY, &names, &error));
    if (!chain_open(&chain, DIRECTORY, &names, KIND_ROOT_DISK, &error))
        return false;
    check_extents(&chain.extents, chain.block_count);
    check_as_memory(&model, &chain, page_size);
    use_as_disk(&model, steps);
    return true;
}
