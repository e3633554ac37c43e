#include "vmm/shared/layers/layer.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/checksum.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"
#include "vmm/base/wire.h"

#define MAGIC "CORDONLY"
enum {
    VERSION = 1,
    MAGIC_SIZE = 8,
    HEADER_SIZE = 48,
    INDEX_ENTRY_SIZE = 12
};

void extent_list_add(struct extent_list *list, struct extent extent)
{
    if (extent.count == 0 || extent.state == BLOCK_ABSENT)
        return;
    if (list->count > 0) {
        struct extent *last = &list->items[list->count - 1];
        if (last->first + last->count == extent.first && last->state == extent.state &&
            last->fd == extent.fd) {
            last->count += extent.count;
            return;
        }
    }
    *array_append(list->items, list->count) = extent;
}

void extent_list_clear(struct extent_list *list)
{
    free_pointer(&list->items);
    list->count = 0;
}

void layer_close(struct layer *layer)
{
    close_fd(&layer->fd);
    extent_list_clear(&layer->extents);
}

static uint64_t index_offset(const struct layer *layer)
{
    return layer_map_offset(layer->block_count) + layer_map_size(layer->block_count);
}

static void encode_index(const struct layer *layer, struct wire_writer *index)
{
    for (size_t position = 0; position < layer->extents.count; position++) {
        const struct extent *extent = &layer->extents.items[position];
        wire_put_u32(index, (uint32_t)extent->first);
        wire_put_u32(index, (uint32_t)extent->count);
        wire_put_u32(index, extent->state);
    }
}

static bool write_header(const struct layer *layer, const struct wire_writer *index,
                         struct error *error)
{
    scoped_writer struct wire_writer header = {0};
    wire_put_raw(&header, MAGIC, MAGIC_SIZE);
    wire_put_u32(&header, VERSION);
    wire_put_u32(&header, index != NULL);
    wire_put_u64(&header, layer->block_count);
    wire_put_u64(&header, index ? layer->extents.count : 0);
    wire_put_u64(&header, index ? checksum_bytes(index->data, index->size, 0) : 0);
    wire_put_u64(&header, checksum_bytes(header.data, header.size, 0));
    return io_write_at(layer->fd, header.data, header.size, 0, error);
}

bool layer_create(struct layer *layer, const char *path, uint64_t block_count, struct error *error)
{
    *layer = (struct layer){
        .fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
        .block_count = block_count,
    };
    if (layer->fd < 0)
        return failure_errno(error, "cannot create %s", path);
    bool sized = ftruncate(layer->fd, (off_t)index_offset(layer)) == 0 ||
                 failure_errno(error, "cannot make a sparse file");
    if (sized && write_header(layer, NULL, error))
        return true;
    unlink(path);
    layer_close(layer);
    return failure_within(error, "%s", path);
}

bool layer_seal(struct layer *layer, struct error *error)
{
    if (layer->extents.count > LAYER_EXTENT_LIMIT)
        return failure(error, "its changes are too scattered to index");
    scoped_writer struct wire_writer index = {0};
    encode_index(layer, &index);
    layer->sealed = io_write_at(layer->fd, index.data, index.size, index_offset(layer), error) &&
                    write_header(layer, &index, error);
    return layer->sealed;
}

static bool read_index(struct layer *layer, uint64_t count, uint64_t checksum, struct error *error)
{
    struct stat status;
    if (count > layer->block_count || count > LAYER_EXTENT_LIMIT)
        return failure(error, "its index is too large");
    size_t size = count * INDEX_ENTRY_SIZE;
    if (fstat(layer->fd, &status) < 0 || (uint64_t)status.st_size < index_offset(layer) + size)
        return failure(error, "it is truncated");
    scoped_free void *bytes = allocate(size, 1);
    if (!io_read_at(layer->fd, bytes, size, index_offset(layer), error))
        return false;
    if (checksum_bytes(bytes, size, 0) != checksum)
        return failure(error, "its index is damaged");

    struct wire_reader index = wire_reader_of(bytes, size);
    for (uint64_t end = 0; index.size > 0;) {
        uint64_t first = wire_get_u32(&index);
        uint64_t blocks = wire_get_u32(&index);
        uint32_t state = wire_get_u32(&index);
        if (first < end || first + blocks > layer->block_count ||
            (state != BLOCK_DATA && state != BLOCK_ZERO))
            return failure(error, "its index is invalid");
        extent_list_add(&layer->extents, (struct extent){first, blocks, state, layer->fd});
        end = first + blocks;
    }
    return true;
}

static bool ends_before_index(const struct layer *layer)
{
    struct stat status;
    return fstat(layer->fd, &status) == 0 && (uint64_t)status.st_size == index_offset(layer);
}

static bool read_layer(struct layer *layer, bool recovering, struct error *error)
{
    uint8_t bytes[HEADER_SIZE];
    if (!io_read_at(layer->fd, bytes, sizeof bytes, 0, error))
        return failure(error, "it is truncated");
    if (memcmp(bytes, MAGIC, MAGIC_SIZE) != 0)
        return failure(error, "it is not a layer");
    struct wire_reader header = wire_reader_of(bytes + MAGIC_SIZE, sizeof bytes - MAGIC_SIZE);
    uint32_t version = wire_get_u32(&header);
    if (version > VERSION)
        return failure(error, "its format, version %u, needs a newer Cordon", version);
    layer->sealed = wire_get_u32(&header) != 0;
    layer->block_count = wire_get_u64(&header);
    uint64_t extent_count = wire_get_u64(&header);
    uint64_t index_checksum = wire_get_u64(&header);
    if (wire_get_u64(&header) != checksum_bytes(bytes, sizeof bytes - sizeof(uint64_t), 0) ||
        layer->block_count == 0 || layer->block_count > LAYER_BLOCK_LIMIT)
        return failure(error, "its header is damaged");
    if (recovering && extent_count > 0 && ends_before_index(layer))
        layer->sealed = false;
    return !layer->sealed || read_index(layer, extent_count, index_checksum, error);
}

static bool open_layer(struct layer *layer, const char *path, int flags, bool recovering,
                       struct error *error)
{
    *layer = (struct layer){.fd = open(path, flags | O_CLOEXEC)};
    if (layer->fd < 0)
        return failure_errno(error, "cannot open %s", path);
    if (read_layer(layer, recovering, error))
        return true;
    layer_close(layer);
    return failure_within(error, "cannot use %s", path);
}

bool layer_open(struct layer *layer, const char *path, int flags, struct error *error)
{
    return open_layer(layer, path, flags, false, error);
}

bool layer_open_for_recovery(struct layer *layer, const char *path, struct error *error)
{
    return open_layer(layer, path, O_RDWR, true, error);
}

bool layer_checksum(const struct layer *layer, uint64_t *checksum, struct error *error)
{
    scoped_writer struct wire_writer index = {0};
    encode_index(layer, &index);
    *checksum = checksum_bytes(index.data, index.size, 0);
    for (size_t position = 0; position < layer->extents.count; position++) {
        const struct extent *extent = &layer->extents.items[position];
        if (extent->state == BLOCK_DATA &&
            !checksum_file_range(layer->fd, layer_block_offset(extent->first),
                                 extent->count * LAYER_BLOCK_SIZE, checksum, error))
            return false;
    }
    return true;
}

uint64_t layer_data_size(const struct layer *layer)
{
    uint64_t blocks = 0;
    for (size_t position = 0; position < layer->extents.count; position++) {
        if (layer->extents.items[position].state == BLOCK_DATA)
            blocks += layer->extents.items[position].count;
    }
    return blocks * LAYER_BLOCK_SIZE;
}
