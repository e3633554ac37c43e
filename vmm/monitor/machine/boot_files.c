#include "vmm/monitor/machine/boot_files.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

enum {
    LARGE_PAGE = 2 << 20
};

bool boot_files_copy(struct guest_memory *memory, int fd, uint64_t offset, uint64_t size,
                     uint64_t address, struct error *error)
{
    void *target = guest_memory_at(memory, address, size);
    if (!target)
        return failure(error, "it does not fit in the guest's memory");
    guest_memory_mark_dirty(memory, target, size);
    return io_read_at(fd, target, size, offset, error);
}

static bool load_initramfs(struct guest_memory *memory, int fd, struct loaded_kernel *loaded,
                           struct error *error)
{
    struct stat status;
    char magic[6];
    if (fstat(fd, &status) < 0 || !io_read_at(fd, magic, sizeof magic, 0, error) ||
        memcmp(magic, "070701", sizeof magic) != 0)
        return failure(error, "it is not a cpio archive");
    loaded->initramfs_address = roundup(loaded->end, LARGE_PAGE);
    loaded->initramfs_size = status.st_size;
    return boot_files_copy(memory, fd, 0, loaded->initramfs_size, loaded->initramfs_address, error);
}

static bool load_file(struct guest_memory *memory, const char *what, const char *path,
                      kernel_loader *loader, struct loaded_kernel *loaded, struct error *error)
{
    scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        error_set_errno(error, "cannot open it");
    else if (loader(memory, fd, loaded, error))
        return true;
    error_prefix(error, "the guest %s %s is unusable", what, path);
    error_append(error, "; run `make` again, or reinstall Cordon");
    return false;
}

bool boot_files_load(struct guest_memory *memory, kernel_loader *loader, const char *kernel_path,
                     const char *initramfs_path, struct loaded_kernel *loaded, struct error *error)
{
    *loaded = (struct loaded_kernel){0};
    return load_file(memory, "kernel", kernel_path, loader, loaded, error) &&
           load_file(memory, "initramfs", initramfs_path, load_initramfs, loaded, error);
}
