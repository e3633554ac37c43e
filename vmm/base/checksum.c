#include "vmm/base/checksum.h"

#include <sys/param.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

uint64_t checksum_bytes(const void *bytes, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes, size, seed);
}

bool checksum_file_range(int fd, uint64_t offset, uint64_t size, uint64_t *checksum,
                         struct error *error)
{
    /* Part of the format: each piece seeds the next. */
    enum {
        PIECE = 1 << 18
    };
    scoped_free void *buffer = reallocate(NULL, MIN(size, PIECE), 1);
    for (uint64_t done = 0; done < size; done += PIECE) {
        size_t piece = MIN(size - done, PIECE);
        if (!io_read_at(fd, buffer, piece, offset + done, error))
            return false;
        *checksum = checksum_bytes(buffer, piece, *checksum);
    }
    return true;
}
