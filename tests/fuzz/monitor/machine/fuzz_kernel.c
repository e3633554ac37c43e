/*
 * The loaders of both architectures. Whatever they accept must lie where they say, and must be
 * marked dirty, or the first save would leave it out.
 *
 * Covers: vmm/monitor/machine/boot_files.c vmm/monitor/machine/x86_64/kernel_image.c
 * vmm/monitor/machine/arm64/image.c
 */
#include <string.h>
#include <sys/mman.h>

#include "tests/fuzz/tools.h"
#include "vmm/base/units.h"
#include "vmm/monitor/machine/arm64/image.h"
#include "vmm/monitor/machine/arm64/layout.h"
#include "vmm/monitor/machine/x86_64/kernel_image.h"

#define MEMORY_SIZE (8 * MEBIBYTE)

static bool is_dirty(const struct guest_memory *memory, uint64_t offset)
{
    uint64_t page = offset / GUEST_PAGE_SIZE;
    return memory->dirty[page / 64] >> page % 64 & 1;
}

/* The host gives memory only to pages that were touched. */
static void check_touched(const struct guest_memory *memory, uint64_t lowest, uint64_t end)
{
    uint8_t resident[MEMORY_SIZE / GUEST_PAGE_SIZE];
    uint64_t page_size = memory->host_page_size;
    fuzz_require(mincore(memory->host, memory->size, resident) == 0);
    for (const uint8_t *found = resident;
         (found = memchr(found, 1, resident + memory->size / page_size - found)); found++) {
        uint64_t offset = (found - resident) * page_size;
        fuzz_require(offset >= lowest && offset < end);
        bool dirty = false;
        for (uint64_t part = 0; part < page_size; part += GUEST_PAGE_SIZE)
            dirty |= is_dirty(memory, offset + part);
        fuzz_require(dirty);
    }
}

static bool load(struct wire_reader input)
{
    bool arm64 = wire_get_u8(&input) & 1;
    struct wire_reader initramfs = wire_get_bytes(&input);
    scoped_fd int initramfs_fd = tools_file_of(initramfs);
    scoped_fd int kernel_fd = tools_file_of(input);
    scoped_free char *initramfs_path = text_format("/proc/self/fd/%d", initramfs_fd);
    scoped_free char *kernel_path = text_format("/proc/self/fd/%d", kernel_fd);

    uint64_t base = arm64 ? MEMORY_ADDRESS : 0;
    scoped(guest_memory_destroy) struct guest_memory memory = {0};
    struct loaded_kernel loaded;
    struct error error;
    fuzz_succeeds(guest_memory_create(&memory, MEMORY_SIZE, base, MEMORY_SIZE, 0, &error));
    bool accepted = boot_files_load(&memory, arm64 ? image_load : kernel_image_load, kernel_path,
                                    initramfs_path, &loaded, &error);
    /* On x86-64 the first MiB is for the boot parameters and tables. */
    check_touched(&memory, arm64 ? 0 : MEBIBYTE,
                  accepted ? loaded.initramfs_address + initramfs.size - base : MEMORY_SIZE);
    if (!accepted)
        return false;
    fuzz_require(loaded.entry >= base && loaded.entry < loaded.end);
    fuzz_require(loaded.end <= loaded.initramfs_address && is_dirty(&memory, loaded.entry - base));
    const void *placed = guest_memory_at(&memory, loaded.initramfs_address, loaded.initramfs_size);
    fuzz_require(placed && loaded.initramfs_size == initramfs.size);
    fuzz_require(memcmp(placed, initramfs.data, initramfs.size) == 0);
    return true;
}

void fuzz_seed(struct fuzz_seeds *seeds)
{
    notation_add_seeds(seeds, "monitor/machine/fuzz_kernel", load);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    notation_try(load, data, size);
}
