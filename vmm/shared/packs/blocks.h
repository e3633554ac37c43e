/* A file's bytes in blocks, less those that are all zeros, so that a hole costs nothing. */
#pragma once

#include "vmm/base/cleanup.h"
#include "vmm/base/wire.h"
#include "vmm/shared/packs/item.h"

/* Either `bytes`, or `size` bytes of `fd` from `start` on. Both are borrowed. */
struct blocks {
    int fd;
    const uint8_t *bytes;
    uint64_t start, size;

    uint64_t offset;          /* of `block`, a multiple of ITEM_BLOCK_SIZE */
    struct wire_reader block; /* empty at the end */
    uint8_t *buffer;
};

static inline struct blocks blocks_of_file(int fd, uint64_t start, uint64_t size)
{
    return (struct blocks){.fd = fd, .start = start, .size = size};
}

static inline struct blocks blocks_of_bytes(const void *bytes, size_t size)
{
    return (struct blocks){.fd = -1, .bytes = bytes, .size = size};
}

void blocks_close(struct blocks *blocks);
#define scoped_blocks scoped(blocks_close)

/* These set errno on failure. What a file lacks at its end reads as zeros. */
bool blocks_next(struct blocks *blocks);
bool blocks_compare(struct blocks *first, struct blocks *second, bool *equal);
/* Replaces `contents`, and adds a NUL that its size does not count. The caller bounds the size. */
bool blocks_load(struct blocks *blocks, struct wire_writer *contents);

/* Whether `length` bytes at `offset` are a whole block of a file of `size`, not before `end`. */
bool blocks_may_follow(uint64_t size, uint64_t end, uint64_t offset, size_t length);

bool blocks_are_zeros(const uint8_t *bytes, size_t size);

/* A file's digest starts from its size, and takes in each block that is not all zeros. */
struct digest digest_start(uint64_t size);
struct digest digest_extend(struct digest digest, uint64_t offset, const void *bytes, size_t size);
struct digest digest_of_bytes(const void *bytes, size_t size);
