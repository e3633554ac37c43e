#include "vmm/shared/packs/blocks.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

void blocks_close(struct blocks *blocks)
{
    free_pointer(&blocks->buffer);
}

bool blocks_may_follow(uint64_t size, uint64_t end, uint64_t offset, size_t length)
{
    return offset >= end && offset < size && offset % ITEM_BLOCK_SIZE == 0 &&
           length == MIN(size - offset, ITEM_BLOCK_SIZE);
}

bool blocks_are_zeros(const uint8_t *bytes, size_t size)
{
    return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

/* Only after a block of zeros, as most files have no hole to ask about. */
static void skip_hole(struct blocks *blocks)
{
    off_t data = lseek(blocks->fd, (off_t)(blocks->start + blocks->offset), SEEK_DATA);
    if (data >= 0)
        blocks->offset = (data - blocks->start) / ITEM_BLOCK_SIZE * ITEM_BLOCK_SIZE;
    else if (errno == ENXIO)
        blocks->offset = blocks->size;
}

static bool read_block(struct blocks *blocks, size_t length)
{
    if (!blocks->buffer)
        blocks->buffer = reallocate(NULL, MIN(blocks->size, ITEM_BLOCK_SIZE), 1);
    blocks->block = wire_reader_of(blocks->buffer, length);
    for (size_t done = 0; done < length;) {
        ssize_t size = TEMP_FAILURE_RETRY(pread(blocks->fd, blocks->buffer + done, length - done,
                                                (off_t)(blocks->start + blocks->offset + done)));
        if (size <= 0) {
            memset(blocks->buffer + done, 0, length - done);
            return size == 0;
        }
        done += size;
    }
    return true;
}

bool blocks_next(struct blocks *blocks)
{
    for (bool after_zeros = false;; after_zeros = true) {
        blocks->offset += blocks->block.size;
        blocks->block.size = 0;
        if (after_zeros && !blocks->bytes && blocks->offset < blocks->size)
            skip_hole(blocks);
        if (blocks->offset >= blocks->size)
            return true;

        size_t length = MIN(blocks->size - blocks->offset, ITEM_BLOCK_SIZE);
        if (blocks->bytes)
            blocks->block = wire_reader_of(blocks->bytes + blocks->offset, length);
        else if (!read_block(blocks, length))
            return false;
        if (!blocks_are_zeros(blocks->block.data, length))
            return true;
    }
}

bool blocks_compare(struct blocks *first, struct blocks *second, bool *equal)
{
    for (*equal = first->size == second->size; *equal;) {
        if (!blocks_next(first) || !blocks_next(second))
            return false;
        *equal = first->block.size == second->block.size;
        if (!*equal || first->block.size == 0)
            break;
        *equal = first->offset == second->offset &&
                 memcmp(first->block.data, second->block.data, first->block.size) == 0;
    }
    return true;
}

bool blocks_load(struct blocks *blocks, struct wire_writer *contents)
{
    contents->size = 0;
    uint8_t *bytes = memset(wire_extend(contents, blocks->size + 1), 0, blocks->size + 1);
    contents->size--;
    while (blocks_next(blocks)) {
        if (blocks->block.size == 0)
            return true;
        memcpy(bytes + blocks->offset, blocks->block.data, blocks->block.size);
    }
    return false;
}

struct digest digest_start(uint64_t size)
{
    return (struct digest){size, 1};
}

struct digest digest_extend(struct digest digest, uint64_t offset, const void *bytes, size_t size)
{
    XXH128_hash_t piece = XXH3_128bits(bytes, size);
    const uint64_t words[] = {digest.low, digest.high, offset, piece.low64, piece.high64};
    XXH128_hash_t whole = XXH3_128bits(words, sizeof words);
    return (struct digest){whole.low64, whole.high64};
}

struct digest digest_of_bytes(const void *bytes, size_t size)
{
    struct digest digest = digest_start(size);
    struct blocks blocks = blocks_of_bytes(bytes, size);
    while (blocks_next(&blocks) && blocks.block.size > 0)
        digest = digest_extend(digest, blocks.offset, blocks.block.data, blocks.block.size);
    return digest;
}
