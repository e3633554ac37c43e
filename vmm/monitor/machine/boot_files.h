/* Loading a kernel and its initramfs into guest memory, whatever the kernel's format. */
#pragma once

#include "devices/guest_memory.h"

struct loaded_kernel {
    uint64_t entry;
    uint64_t end; /* of the memory that the kernel takes, its zeroed data included */
    uint64_t initramfs_address;
    uint64_t initramfs_size;
};

/* Loads one format from `fd`, and sets `entry` and `end`. */
typedef bool kernel_loader(struct guest_memory *memory, int fd, struct loaded_kernel *loaded,
                           struct error *error);

/* The initramfs goes after the kernel. An error names the file, and the remedy. */
bool boot_files_load(struct guest_memory *memory, kernel_loader *loader, const char *kernel_path,
                     const char *initramfs_path, struct loaded_kernel *loaded, struct error *error);

/* For loaders: copies `size` bytes from `offset` in a file to the guest-physical `address`. */
bool boot_files_copy(struct guest_memory *memory, int fd, uint64_t offset, uint64_t size,
                     uint64_t address, struct error *error);
