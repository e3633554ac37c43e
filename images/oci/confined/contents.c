#include "images/oci/confined/contents.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

struct contents contents_begin(int fd)
{
    return (struct contents){.fd = fd, .end = CONTENTS_FIRST_BLOCK};
}

void contents_clear(struct contents *contents)
{
    free_pointer(&contents->released);
    contents->released_count = 0;
}

struct block_run contents_reserve(struct contents *contents, uint64_t size)
{
    struct block_run run = {contents->end, howmany(size, CONTENTS_BLOCK_SIZE)};
    contents->end += run.count;
    return run;
}

/* How many of the leading bytes, in pieces that end with their blocks, are zeros or are not. */
static size_t measure(const uint8_t *bytes, size_t size, uint64_t offset, bool zeros)
{
    static const uint8_t empty[CONTENTS_BLOCK_SIZE];
    size_t length = 0;
    while (length < size) {
        size_t piece = MIN(size - length, sizeof empty - (offset + length) % sizeof empty);
        if ((memcmp(bytes + length, empty, piece) == 0) != zeros)
            break;
        length += piece;
    }
    return length;
}

bool contents_write(const struct contents *contents, struct block_run run, uint64_t offset,
                    const void *bytes, size_t size, struct error *error)
{
    const uint8_t *data = bytes;
    uint64_t start = run.first * CONTENTS_BLOCK_SIZE + offset;
    for (size_t done = 0; done < size;) {
        done += measure(data + done, size - done, start + done, true);
        size_t length = measure(data + done, size - done, start + done, false);
        if (!io_write_at(contents->fd, data + done, length, start + done, error))
            return failure_within(error, "cannot store the image");
        done += length;
    }
    return true;
}

void contents_release(struct contents *contents, struct block_run run)
{
    if (run.count == 0)
        return;
    *array_append(contents->released, contents->released_count) = run;
    /* Where the host cannot do this, only space is lost. */
    fallocate(contents->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              (off_t)(run.first * CONTENTS_BLOCK_SIZE), (off_t)(run.count * CONTENTS_BLOCK_SIZE));
}

bool contents_extend(const struct contents *contents, uint64_t block_count, struct error *error)
{
    return ftruncate(contents->fd, (off_t)(block_count * CONTENTS_BLOCK_SIZE)) == 0 ||
           failure_errno(error, "cannot store the image");
}
