#include "vmm/shared/layers/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/shared/layers/chain.h"
#include "vmm/shared/layers/generation.h"

enum {
    BLOCKS_PER_MAP_PAGE = LAYER_BLOCK_SIZE * 4
};

/* The states of 64 MiB of the open layer. Only pages that were written to exist. */
struct map_page {
    uint8_t states[LAYER_BLOCK_SIZE];
    bool unsaved;
};

struct disk {
    char *directory;
    char *new_directory;
    char *kind;
    uint32_t generation;
    uint32_t last_sealed; /* the generation of the newest layer that it made, or 0 */
    bool durable;
    int image_fd;
    uint64_t block_count;
    struct chain chain;
    bool chain_flushed;
    struct layer top;
    struct map_page **map;
};

static size_t map_page_count(const struct disk *disk)
{
    return howmany(disk->block_count, BLOCKS_PER_MAP_PAGE);
}

static void clear_map(struct disk *disk)
{
    for (size_t page = 0; disk->map && page < map_page_count(disk); page++)
        free_pointer(&disk->map[page]);
}

static enum block_state state_in(const uint8_t *states, uint64_t block)
{
    return states[block % BLOCKS_PER_MAP_PAGE / 4] >> block % 4 * 2 & 3;
}

static enum block_state top_state(const struct disk *disk, uint64_t block)
{
    const struct map_page *page = disk->map[block / BLOCKS_PER_MAP_PAGE];
    return page ? state_in(page->states, block) : BLOCK_ABSENT;
}

static void set_top_state(struct disk *disk, uint64_t first, uint64_t count, enum block_state state)
{
    for (uint64_t block = first; block < first + count; block++) {
        enum block_state previous = top_state(disk, block);
        if (previous == state)
            continue;
        struct map_page **page = &disk->map[block / BLOCKS_PER_MAP_PAGE];
        if (!*page)
            *page = allocate(1, sizeof **page);
        (*page)->states[block % BLOCKS_PER_MAP_PAGE / 4] ^= (previous ^ state) << block % 4 * 2;
        (*page)->unsaved = true;
    }
}

static void index_map_page(struct layer *layer, const uint8_t *states, uint64_t page)
{
    uint64_t end = MIN((page + 1) * BLOCKS_PER_MAP_PAGE, layer->block_count);
    for (uint64_t block = page * BLOCKS_PER_MAP_PAGE; block < end; block++) {
        enum block_state state = state_in(states, block);
        uint64_t word; /* with the states of 32 blocks */
        memcpy(&word, states + block % BLOCKS_PER_MAP_PAGE / 32 * sizeof word, sizeof word);
        if (state == BLOCK_DATA || state == BLOCK_ZERO)
            extent_list_add(&layer->extents, (struct extent){block, 1, state, layer->fd});
        else if (word == 0)
            block |= 31;
    }
}

static struct disk *disk_allocate(void)
{
    struct disk *disk = allocate(1, sizeof *disk);
    disk->image_fd = -1;
    disk->top = LAYER_CLOSED;
    return disk;
}

struct disk *disk_open(const struct disk_config *config, struct error *error)
{
    scoped(disk_cleanup) struct disk *disk = disk_allocate();
    disk->directory = text_copy(config->directory);
    disk->new_directory = text_copy(config->new_directory ?: config->directory);
    disk->kind = text_copy(config->kind);
    disk->generation = config->generation;
    disk->durable = config->durable;
    if (!chain_open(&disk->chain, config->directory, config->names, config->kind, error))
        return NULL;
    disk->block_count = disk->chain.block_count;
    disk->map = allocate(map_page_count(disk), sizeof(struct map_page *));
    return take_pointer(&disk);
}

struct disk *disk_open_image(const char *path, struct error *error)
{
    scoped(disk_cleanup) struct disk *disk = disk_allocate();
    struct stat status;
    disk->image_fd = open(path, O_RDONLY | O_CLOEXEC);
    if (disk->image_fd < 0 || fstat(disk->image_fd, &status) < 0) {
        error_set_errno(error, "cannot open the image %s", path);
        return NULL;
    }
    disk->block_count = status.st_size / LAYER_BLOCK_SIZE;
    return take_pointer(&disk);
}

void disk_destroy(struct disk *disk)
{
    clear_map(disk);
    free(disk->map);
    layer_close(&disk->top);
    chain_close(&disk->chain);
    close_fd(&disk->image_fd);
    free(disk->directory);
    free(disk->new_directory);
    free(disk->kind);
    free(disk);
}

uint64_t disk_block_count(const struct disk *disk)
{
    return disk->block_count;
}

bool disk_is_read_only(const struct disk *disk)
{
    return disk->image_fd >= 0;
}

static bool check_range(const struct disk *disk, uint64_t block, uint64_t count, size_t remainder,
                        struct error *error)
{
    return (remainder == 0 && block <= disk->block_count && count <= disk->block_count - block) ||
           failure(error, "a request is misaligned or beyond the end of the disk");
}

typedef ssize_t transfer_function(int fd, const struct iovec *parts, int count, off_t offset);

static bool transfer(transfer_function *function, int fd, uint64_t offset, struct vectors *data,
                     size_t size, struct error *error)
{
    while (size > 0) {
        /* Whole parts only, or else the front of the first. */
        struct iovec front = {data->parts[0].iov_base, MIN(data->parts[0].iov_len, size)};
        int count = 0;
        for (size_t total = 0; (size_t)count < MIN(data->count, IOV_MAX); count++) {
            total += data->parts[count].iov_len;
            if (total > size)
                break;
        }
        ssize_t done = TEMP_FAILURE_RETRY(
            function(fd, count ? data->parts : &front, MAX(count, 1), (off_t)offset));
        if (done == 0)
            errno = EIO;
        if (done <= 0)
            return failure_errno(error, "the host's disk failed a request");
        vectors_skip(data, done);
        offset += done;
        size -= done;
    }
    return true;
}

/* Where `block` is, with as many of the `limit` blocks from it as are in the same place. */
static struct extent locate(const struct disk *disk, uint64_t block, uint64_t limit)
{
    struct extent extent = {block, limit, top_state(disk, block), disk->top.fd};
    enum block_state on_top = extent.state;
    if (on_top == BLOCK_ABSENT)
        extent = chain_locate(&disk->chain, block);
    uint64_t count = 1;
    while (count < MIN(limit, extent.count) && top_state(disk, block + count) == on_top)
        count++;
    extent.count = count;
    return extent;
}

bool disk_read(struct disk *disk, uint64_t block, struct vectors *data, struct error *error)
{
    if (!check_range(disk, block, data->size / LAYER_BLOCK_SIZE, data->size % LAYER_BLOCK_SIZE,
                     error))
        return false;
    if (disk_is_read_only(disk))
        return transfer(preadv, disk->image_fd, block * LAYER_BLOCK_SIZE, data, data->size, error);
    while (data->size > 0) {
        struct extent extent = locate(disk, block, data->size / LAYER_BLOCK_SIZE);
        size_t size = extent.count * LAYER_BLOCK_SIZE;
        if (extent.state != BLOCK_DATA)
            vectors_zero(data, size);
        else if (!transfer(preadv, extent.fd, layer_block_offset(block), data, size, error))
            return false;
        block += extent.count;
    }
    return true;
}

static bool prepare_top(struct disk *disk, struct error *error)
{
    if (disk_is_read_only(disk))
        return failure(error, "the image is read-only");
    if (disk->top.fd >= 0)
        return true;
    scoped_free char *path = generation_path(disk->new_directory, disk->kind, disk->generation);
    disk->chain_flushed = false;
    return layer_create(&disk->top, path, disk->block_count, error);
}

bool disk_write(struct disk *disk, uint64_t block, struct vectors *data, struct error *error)
{
    uint64_t count = data->size / LAYER_BLOCK_SIZE;
    if (!check_range(disk, block, count, data->size % LAYER_BLOCK_SIZE, error) ||
        !prepare_top(disk, error) ||
        !transfer(pwritev, disk->top.fd, layer_block_offset(block), data, data->size, error))
        return false;
    set_top_state(disk, block, count, BLOCK_DATA);
    return true;
}

bool disk_discard(struct disk *disk, uint64_t block, uint64_t count, struct error *error)
{
    if (!check_range(disk, block, count, 0, error) || !prepare_top(disk, error))
        return false;
    /* The map is what makes them zeros; the hole only returns the space, where the host can. */
    set_top_state(disk, block, count, BLOCK_ZERO);
    fallocate(disk->top.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              (off_t)layer_block_offset(block), (off_t)(count * LAYER_BLOCK_SIZE));
    return true;
}

static bool sync_data(const struct disk *disk, int fd, struct error *error)
{
    if (!disk->durable || fdatasync(fd) == 0)
        return true;
    error_set_errno(error, "the host's disk failed a flush");
    /* Linux may have dropped what it could not write, and would let a second try succeed. */
    error->code = EIO;
    return false;
}

/* Freezing does not wait for the device, so a later flush must cover what it sealed. */
static bool flush_chain(struct disk *disk, struct error *error)
{
    if (!disk->durable || disk->chain_flushed)
        return true;
    for (size_t index = 0; index < disk->chain.fd_count; index++) {
        if (!sync_data(disk, disk->chain.fds[index], error))
            return false;
    }
    disk->chain_flushed =
        files_sync(disk->directory, error) && files_sync(disk->new_directory, error);
    return disk->chain_flushed;
}

bool disk_flush(struct disk *disk, struct error *error)
{
    if (!flush_chain(disk, error))
        return false;
    if (disk->top.fd < 0)
        return true;
    /* Data first: the saved map must never name a block that is not yet there. */
    if (!sync_data(disk, disk->top.fd, error))
        return false;
    bool map_changed = false;
    for (size_t index = 0; index < map_page_count(disk); index++) {
        struct map_page *page = disk->map[index];
        if (!page || !page->unsaved)
            continue;
        if (!io_write_at(disk->top.fd, page->states, sizeof page->states,
                         layer_map_offset(disk->block_count) + index * LAYER_BLOCK_SIZE, error))
            return false;
        page->unsaved = false;
        map_changed = true;
    }
    return !map_changed || sync_data(disk, disk->top.fd, error);
}

bool disk_freeze(struct disk *disk, uint32_t generation, struct error *error)
{
    if (disk->top.fd >= 0) {
        extent_list_clear(&disk->top.extents);
        for (size_t index = 0; index < map_page_count(disk); index++) {
            if (disk->map[index])
                index_map_page(&disk->top, disk->map[index]->states, index);
        }
        if (!layer_seal(&disk->top, error) || !chain_push(&disk->chain, &disk->top, error))
            return false;
        clear_map(disk);
        disk->last_sealed = disk->generation;
        disk->chain_flushed = false;
    }
    disk->generation = generation;
    return true;
}

bool disk_reload(struct disk *disk, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    scoped_text_list struct text_list sealed = {0};
    if (!files_list(disk->directory, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        uint32_t generation;
        if (generation_parse(names.items[index], disk->kind, &generation) &&
            generation < disk->generation)
            text_list_add(&sealed, names.items[index]);
    }
    uint32_t newest;
    if (generation_newest(&sealed, disk->kind, &newest) && newest < disk->last_sealed)
        return failure(error, "the disk's newest layer is missing");
    scoped_chain struct chain chain = {0};
    if (!chain_open(&chain, disk->directory, &sealed, disk->kind, error))
        return false;
    if (chain.block_count != disk->block_count)
        return failure(error, "the disk changed size");
    struct chain replaced = disk->chain;
    disk->chain = chain;
    chain = replaced;
    disk->chain_flushed = false;
    return true;
}

bool disk_recover_layer(const char *path, struct error *error)
{
    scoped_layer struct layer layer = LAYER_CLOSED;
    if (!layer_open_for_recovery(&layer, path, error)) {
        /* A layer whose header was never written has had no flush either. */
        uint8_t header[64] = {0};
        static const uint8_t zeros[sizeof header];
        scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
        return fd >= 0 && read(fd, header, sizeof header) >= 0 &&
               memcmp(header, zeros, sizeof header) == 0 && unlink(path) == 0;
    }
    if (layer.sealed)
        return true;
    for (uint64_t page = 0; page < howmany(layer.block_count, BLOCKS_PER_MAP_PAGE); page++) {
        uint8_t states[LAYER_BLOCK_SIZE];
        if (!io_read_at(layer.fd, states, sizeof states,
                        layer_map_offset(layer.block_count) + page * LAYER_BLOCK_SIZE, error))
            return failure_within(error, "cannot recover %s", path);
        index_map_page(&layer, states, page);
    }
    return layer_seal(&layer, error) || failure_within(error, "cannot recover %s", path);
}
