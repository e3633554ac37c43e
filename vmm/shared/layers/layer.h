/*
 * A layer: the blocks of a memory or a disk that changed in one generation, in a sparse file.
 * Each block is at a fixed offset, so it can be mapped or overwritten in place. Sealing adds an
 * index, after which the file never changes and may be shared. See docs/internals/formats.md.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "vmm/base/error.h"

enum {
    LAYER_BLOCK_SIZE = 4096,
    LAYER_DATA_OFFSET = 65536, /* the largest page size of any host */
};
#define LAYER_BLOCK_LIMIT (UINT64_C(1) << 28)
/* Of a layer, and of a chain. It bounds the memory that untrusted files can claim. */
#define LAYER_EXTENT_LIMIT (UINT64_C(1) << 24)

enum block_state {
    BLOCK_ABSENT, /* look in the layer below */
    BLOCK_DATA,
    BLOCK_ZERO, /* discarded, or freed by the guest */
};

struct extent {
    uint64_t first;
    uint64_t count;
    enum block_state state;
    int fd; /* of the layer that holds it */
};

/* In ascending order, without overlap. */
struct extent_list {
    struct extent *items;
    size_t count;
};

/* Adds an extent after all others, joining it to the last where possible. */
void extent_list_add(struct extent_list *list, struct extent extent);
void extent_list_clear(struct extent_list *list);

struct layer {
    int fd;
    uint64_t block_count;
    bool sealed;
    struct extent_list extents;
};

#define LAYER_CLOSED ((struct layer){.fd = -1})
void layer_close(struct layer *layer);
#define scoped_layer __attribute__((cleanup(layer_close)))

static inline uint64_t layer_block_offset(uint64_t block)
{
    return LAYER_DATA_OFFSET + block * LAYER_BLOCK_SIZE;
}

/* An unsealed disk layer keeps two bits of block_state per block here, for recovery. */
static inline uint64_t layer_map_offset(uint64_t block_count)
{
    return layer_block_offset(block_count);
}

static inline uint64_t layer_map_size(uint64_t block_count)
{
    const uint64_t blocks_per_page = UINT64_C(4) * LAYER_BLOCK_SIZE;
    return (block_count + blocks_per_page - 1) / blocks_per_page * LAYER_BLOCK_SIZE;
}

/* Makes an empty, unsealed layer, replacing nothing. */
bool layer_create(struct layer *layer, const char *path, uint64_t block_count, struct error *error);

/* Writes `layer->extents` as the index. After a failure the layer is still unsealed and usable. */
bool layer_seal(struct layer *layer, struct error *error);

/* Opens an untrusted file with open's `flags`, and validates its header and any index. */
bool layer_open(struct layer *layer, const char *path, int flags, struct error *error);

/*
 * Opens a layer for writing. If a power cut kept the header of its seal but none of the index
 * behind it, the layer counts as unsealed.
 */
bool layer_open_for_recovery(struct layer *layer, const char *path, struct error *error);

/* Over the index and the data, so it does not depend on where the file has holes. */
bool layer_checksum(const struct layer *layer, uint64_t *checksum, struct error *error);

uint64_t layer_data_size(const struct layer *layer);
