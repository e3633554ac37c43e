/*
 * The contents of an image's files. They go straight to their final place in the image's file,
 * each in one run of blocks, and ext4.h later builds a filesystem around them. So every layer is
 * read once, and nothing is unpacked on the host.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "vmm/base/error.h"

enum {
    CONTENTS_BLOCK_SIZE = 4096,
    /* Before it is room for the superblock and group descriptors of a filesystem of 2 TiB. */
    CONTENTS_FIRST_BLOCK = 160,
};

struct block_run {
    uint64_t first;
    uint64_t count;
};

struct contents {
    int fd;       /* borrowed */
    uint64_t end; /* the first block that was never reserved */
    struct block_run *released;
    size_t released_count;
};

/* `fd` is an empty file. */
struct contents contents_begin(int fd);
void contents_clear(struct contents *contents);

/* Room for `size` bytes, which read as zeros until they are written. */
struct block_run contents_reserve(struct contents *contents, uint64_t size);

/* Leaves holes in the host's file for blocks of zeros. No byte is written twice. */
bool contents_write(const struct contents *contents, struct block_run run, uint64_t offset,
                    const void *bytes, size_t size, struct error *error);

/* Gives the space back to the host. The blocks are not used again. */
void contents_release(struct contents *contents, struct block_run run);

/* Makes the file `block_count` blocks long, holes at its end included. */
bool contents_extend(const struct contents *contents, uint64_t block_count, struct error *error);
