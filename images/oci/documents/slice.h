/* Part of a file: a download, or one member of an archive. */
#pragma once

#include <stdint.h>

/* The descriptor is borrowed. */
struct slice {
    int fd;
    uint64_t offset;
    uint64_t size; /* or SLICE_STREAM */
};

/* Whatever can still be read from the descriptor, which may be a pipe. */
#define SLICE_STREAM UINT64_MAX
