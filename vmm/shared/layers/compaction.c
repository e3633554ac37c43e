/*
 * Merging some of a chain's layers into one. Only the blocks that show from above are copied, and
 * nothing covers those, so the layers need not be neighbours.
 */
#include "vmm/shared/layers/chain.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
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
    /* Copying this many costs less than the earlier compaction that one more layer brings on. */
    FEW_BLOCKS = 128,
    PIECE = 1 << 20,
};

struct compaction {
    const char *directory;
    struct text_list paths; /* of the layers, from the oldest */
    struct chain chain;     /* of those that are sealed */
    bool *is_merged;        /* for each path */
};

static void compaction_clear(struct compaction *compaction)
{
    text_list_clear(&compaction->paths);
    chain_close(&compaction->chain);
    free(compaction->is_merged);
}

static bool list_layers(struct compaction *compaction, const char *kind, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!files_list(compaction->directory, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        uint32_t generation;
        if (!generation_parse(names.items[index], kind, &generation))
            continue;
        scoped_free char *path = generation_path(compaction->directory, kind, generation);
        text_list_add(&compaction->paths, path);
    }
    compaction->is_merged = allocate(compaction->paths.count + 1, sizeof *compaction->is_merged);
    return true;
}

/* With `may_be_growing`, a running monitor may be creating the newest at this moment. */
static bool open_layers(struct compaction *compaction, bool may_be_growing, struct error *error)
{
    for (size_t index = 0; index < compaction->paths.count; index++) {
        scoped_layer struct layer layer = LAYER_CLOSED;
        bool opened = layer_open(&layer, compaction->paths.items[index], O_RDONLY, error);
        if (may_be_growing && (opened ? !layer.sealed : index + 1 == compaction->paths.count))
            return true;
        if (!opened || !chain_push(&compaction->chain, &layer, error))
            return false;
    }
    return true;
}

static size_t position_of(const struct chain *chain, const struct extent *extent)
{
    size_t position = chain->fd_count - 1;
    while (chain->fds[position] != extent->fd)
        position--;
    return position;
}

struct candidate {
    size_t position;
    uint64_t blocks; /* that no newer layer covers */
};

static int smallest_first(const void *first, const void *second)
{
    const struct candidate *one = first, *other = second;
    return (one->blocks > other->blocks) - (one->blocks < other->blocks);
}

/*
 * Takes the layers with the least left to show, since a guest soon overwrites most of what it has
 * written. If that takes one which outweighs the rest, it also takes each that does not outweigh
 * those before it. So a large layer is copied a logarithmic number of times over a long life.
 */
static void choose_layers(struct compaction *compaction)
{
    const struct chain *chain = &compaction->chain;
    scoped_free struct candidate *layers = allocate(chain->fd_count, sizeof *layers);
    for (size_t position = 0; position < chain->fd_count; position++)
        layers[position].position = position;
    for (size_t index = 0; index < chain->extents.count; index++) {
        const struct extent *extent = &chain->extents.items[index];
        if (extent->state == BLOCK_DATA)
            layers[position_of(chain, extent)].blocks += extent->count;
    }
    qsort(layers + UNTOUCHED, chain->fd_count - UNTOUCHED, sizeof *layers, smallest_first);
    size_t needed = UNTOUCHED + chain->fd_count - LENGTH_AFTERWARDS + 1;
    uint64_t taken = 0;
    bool has_large = false;
    for (size_t index = UNTOUCHED; index < chain->fd_count; index++) {
        uint64_t blocks = layers[index].blocks;
        if (index < needed)
            has_large = blocks > MAX(taken, FEW_BLOCKS);
        else if (blocks > (has_large ? taken : FEW_BLOCKS))
            break;
        taken += blocks;
        compaction->is_merged[layers[index].position] = true;
    }
}

static bool copy_extent(const struct extent *extent, int target, void *buffer, struct error *error)
{
    uint64_t size = extent->count * LAYER_BLOCK_SIZE;
    for (uint64_t done = 0; done < size; done += PIECE) {
        uint64_t offset = layer_block_offset(extent->first) + done;
        size_t piece = MIN(size - done, PIECE);
        if (!io_read_at(extent->fd, buffer, piece, offset, error) ||
            !io_write_at(target, buffer, piece, offset, error))
            return false;
    }
    return true;
}

static bool write_merged(const struct compaction *compaction, const char *path, struct error *error)
{
    const struct chain *chain = &compaction->chain;
    scoped_layer struct layer merged = LAYER_CLOSED;
    scoped_free void *buffer = reallocate(NULL, PIECE, 1);
    if (!layer_create(&merged, path, chain->block_count, error))
        return false;
    for (size_t index = 0; index < chain->extents.count; index++) {
        struct extent extent = chain->extents.items[index];
        if (!compaction->is_merged[position_of(chain, &extent)])
            continue;
        if (extent.state == BLOCK_DATA && !copy_extent(&extent, merged.fd, buffer, error))
            return false;
        extent.fd = merged.fd;
        extent_list_add(&merged.extents, extent);
    }
    return layer_seal(&merged, error) && files_sync(path, error);
}

/* What they cover is about to go, and it may be all that has reached the device. */
static bool flush_covering_layers(const struct compaction *compaction, struct error *error)
{
    bool covers = false;
    for (size_t position = 0; position < compaction->chain.fd_count; position++) {
        if (compaction->is_merged[position])
            covers = true;
        else if (covers && fsync(compaction->chain.fds[position]) < 0)
            return failure_errno(error, "cannot flush %s", compaction->paths.items[position]);
    }
    return files_sync(compaction->directory, error);
}

/* The result takes the name of the newest of them. The others no longer show, and go at leisure. */
static bool merge(const struct compaction *compaction, struct error *error)
{
    char *const *paths = compaction->paths.items;
    size_t newest = compaction->chain.fd_count - 1;
    while (!compaction->is_merged[newest])
        newest--;
    scoped_free char *temporary = text_format("%s/" FILE_MERGING, compaction->directory);
    unlink(temporary);
    bool written = write_merged(compaction, temporary, error) &&
                   flush_covering_layers(compaction, error) &&
                   (rename(temporary, paths[newest]) == 0 ||
                    failure_errno(error, "cannot rename %s", temporary));
    unlink(temporary);
    if (!written || !files_sync(compaction->directory, error))
        return false;
    for (size_t position = 0; position < newest; position++) {
        if (compaction->is_merged[position])
            unlink(paths[position]);
    }
    return true;
}

bool chain_merge_all(const char *directory, const char *kind, struct error *error)
{
    scoped(compaction_clear) struct compaction compaction = {.directory = directory};
    if (!list_layers(&compaction, kind, error))
        return false;
    for (size_t position = 0; position < compaction.paths.count; position++)
        compaction.is_merged[position] = true;
    return compaction.paths.count < 2 ||
           (open_layers(&compaction, false, error) && merge(&compaction, error));
}

bool chain_compact(const char *directory, const char *kind, bool *compacted, struct error *error)
{
    scoped(compaction_clear) struct compaction compaction = {.directory = directory};
    if (!list_layers(&compaction, kind, error) ||
        (compaction.paths.count > CHAIN_LENGTH_LIMIT && !open_layers(&compaction, true, error)))
        return false;
    if (compaction.chain.fd_count < CHAIN_LENGTH_LIMIT)
        return true;
    choose_layers(&compaction);
    *compacted = true;
    return merge(&compaction, error);
}
