#include "vmm/monitor/machine/arm64/image.h"

#include <string.h>

#include "vmm/base/io.h"
#include "vmm/monitor/machine/arm64/layout.h"

struct image_header {
    uint32_t code[2];
    uint64_t text_offset; /* from a multiple of 2 MiB */
    uint64_t size;        /* in memory */
    uint64_t flags;
    uint64_t reserved[3];
    char magic[4];
    uint32_t pe_offset;
};

enum {
    FLAG_BIG_ENDIAN = 1,
    TEXT_OFFSET_LIMIT = 2 << 20
};

bool image_load(struct guest_memory *memory, int fd, struct loaded_kernel *loaded,
                struct error *error)
{
    struct image_header header;
    if (!io_read_at(fd, &header, sizeof header, 0, error) ||
        memcmp(header.magic, "ARM\x64", sizeof header.magic) != 0 ||
        (header.flags & FLAG_BIG_ENDIAN))
        return failure(error, "it is not a little-endian arm64 Image");
    if (header.text_offset >= TEXT_OFFSET_LIMIT || header.size < sizeof header)
        return failure(error, "its header is invalid");
    loaded->entry = MEMORY_ADDRESS + header.text_offset;
    loaded->end = loaded->entry + header.size;
    return boot_files_copy(memory, fd, 0, header.size, loaded->entry, error);
}
