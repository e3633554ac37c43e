/* What deleting some directories of the store would free, though they share files by hard links. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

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
