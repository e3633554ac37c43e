#include "vmm/shared/layers/chain.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/shared/layers/generation.h"

enum {
    LENGTH_AFTERWARDS = 8,
    /* The oldest layers are a template's, which every sandbox shares. */
    UNTOUCHED = 2,
};

struct candidate {
    uint32_t generation;
    uint64_t size;
};

/*
 * Leaves alone each layer that outweighs all those above it, so that a block is copied a
 * logarithmic number of times over a long life.
 */
static size_t choose_first(const struct candidate *layers, size_t count)
{
    uint64_t above = 0;
    for (size_t index = UNTOUCHED; index < count; index++)
        above += layers[index].size;
    size_t first = UNTOUCHED;
    for (; first < LENGTH_AFTERWARDS - 1; first++) {
        above -= layers[first].size;
        if (layers[first].size <= above)
            break;
    }
    return first;
}

static bool copy_extent(const struct extent *extent, int target, struct error *error)
{
    enum {
        PIECE = 1 << 20
    };
    uint64_t size = extent->count * LAYER_BLOCK_SIZE;
    scoped_free void *buffer = reallocate(NULL, MIN(size, PIECE), 1);
    for (uint64_t done = 0; done < size; done += PIECE) {
        uint64_t offset = layer_block_offset(extent->first) + done;
        size_t piece = MIN(size - done, PIECE);
        if (!io_read_at(extent->fd, buffer, piece, offset, error) ||
            !io_write_at(target, buffer, piece, offset, error))
            return false;
    }
    return true;
}

static bool write_merged(const struct chain *chain, const char *path, struct error *error)
{
    scoped_layer struct layer merged = LAYER_CLOSED;
    if (!layer_create(&merged, path, chain->block_count, error))
        return false;
    for (size_t index = 0; index < chain->extents.count; index++) {
        struct extent extent = chain->extents.items[index];
        if (extent.state == BLOCK_DATA && !copy_extent(&extent, merged.fd, error))
            return false;
        extent.fd = merged.fd;
        extent_list_add(&merged.extents, extent);
    }
    return layer_seal(&merged, error) && files_sync(path, error);
}

/* The result takes the newest layer's name. It hides the others, so they can go at leisure. */
static bool merge(const char *directory, const char *kind, const struct candidate *layers,
                  size_t count, struct error *error)
{
    scoped_chain struct chain chain = {0};
    scoped_text_list struct text_list paths = {0};
    for (size_t index = 0; index < count; index++) {
        scoped_free char *path = generation_path(directory, kind, layers[index].generation);
        scoped_layer struct layer layer = LAYER_CLOSED;
        if (!layer_open(&layer, path, O_RDONLY, error) || !chain_push(&chain, &layer, error))
            return false;
        text_list_add(&paths, path);
    }
    scoped_free char *newest = generation_path(directory, kind, layers[count - 1].generation);
    scoped_free char *temporary = text_format("%s/" FILE_MERGING, directory);
    unlink(temporary);
    bool written =
        write_merged(&chain, temporary, error) &&
        (rename(temporary, newest) == 0 || failure_errno(error, "cannot rename %s", temporary));
    unlink(temporary);
    if (!written || !files_sync(directory, error))
        return false;
    for (size_t index = 0; index + 1 < paths.count; index++)
        unlink(paths.items[index]);
    return true;
}

/* Allocated, or NULL. */
static struct candidate *list_layers(const char *directory, const char *kind, size_t *count,
                                     struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!files_list(directory, &names, error))
        return NULL;
    struct candidate *layers = allocate(names.count + 1, sizeof *layers);
    *count = 0;
    for (size_t index = 0; index < names.count; index++)
        *count += generation_parse(names.items[index], kind, &layers[*count].generation);
    return layers;
}

bool chain_merge_all(const char *directory, const char *kind, struct error *error)
{
    size_t count;
    scoped_free struct candidate *layers = list_layers(directory, kind, &count, error);
    return layers && (count < 2 || merge(directory, kind, layers, count, error));
}

bool chain_compact(const char *directory, const char *kind, bool *compacted, struct error *error)
{
    size_t count;
    scoped_free struct candidate *layers = list_layers(directory, kind, &count, error);
    if (!layers)
        return false;
    if (count <= CHAIN_LENGTH_LIMIT)
        return true;

    for (size_t index = 0; index < count; index++) {
        scoped_free char *path = generation_path(directory, kind, layers[index].generation);
        scoped_layer struct layer layer = LAYER_CLOSED;
        /* A running monitor may be creating the newest at this moment. */
        bool opened = layer_open(&layer, path, O_RDONLY, error);
        if (!opened && index + 1 < count)
            return false;
        layers[index].size = layer_data_size(&layer);
        if (!opened || !layer.sealed)
            count = index;
    }
    if (count < CHAIN_LENGTH_LIMIT)
        return true;
    size_t first = choose_first(layers, count);
    *compacted = true;
    return merge(directory, kind, layers + first, count - first, error);
}
