/* What deleting some directories of the store would free, though they share files by hard links. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "vmm/host/interface/runtime.h"

struct footprint_link {
    ino_t inode;
    nlink_t siblings; /* how many links the file has in all */
    uint64_t bytes;
    size_t holder;
};

/* Zeroed, it is empty. */
struct footprint {
    struct footprint_link *links;
    size_t count;
};

/* Adds a directory's files as those of `holder`, or of `memory_holder` if they are saved memory. */
void footprint_add(struct footprint *footprint, const char *path, size_t holder,
                   size_t memory_holder);

/*
 * Returns the bytes of the files that nothing else has a link to, and empties the footprint. Adds
 * each file to the element of `shares`, unless that is NULL, for the highest of its holders.
 */
uint64_t footprint_finish(struct footprint *footprint, uint64_t *shares);

/* The budget that an environment variable sets, or else the `usual` one. */
uint64_t footprint_read_limit(const struct runtime *runtime, const char *variable, uint64_t usual);

/* Lowers `limit` so that what now has `used` bytes never takes more than it leaves free. */
uint64_t footprint_leave_room(const struct runtime *runtime, uint64_t limit, uint64_t used);
