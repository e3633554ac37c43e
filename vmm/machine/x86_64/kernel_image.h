/* Loading an uncompressed vmlinux and its initramfs. */
#pragma once

#include "vmm/base/guest_memory.h"

struct loaded_kernel {
    uint64_t entry;
    uint64_t initramfs_address;
    uint64_t initramfs_size;
};

/* Everything loaded lies in the first GiB, above the first MiB. */
bool kernel_image_load(struct guest_memory *memory, const char *kernel_path,
                       const char *initramfs_path, struct loaded_kernel *loaded,
                       struct error *error);
