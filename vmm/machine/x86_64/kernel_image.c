#include "vmm/machine/x86_64/kernel_image.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"
#include "vmm/machine/x86_64/layout.h"

#define LOAD_LIMIT (UINT64_C(1) << 30)
enum {
    SEGMENT_LIMIT = 32,
    LARGE_PAGE = 2 << 20
};

static bool load_range(struct guest_memory *memory, int fd, uint64_t offset, uint64_t size,
                       uint64_t address, struct error *error)
{
    void *target = guest_memory_at(memory, address, size);
    if (!target || address < HIGH_MEMORY || address + size > LOAD_LIMIT)
        return failure(error, "it does not fit in the guest's memory");
    guest_memory_mark_dirty(memory, target, size);
    return io_read_at(fd, target, size, offset, error);
}

static bool load_elf(struct guest_memory *memory, int fd, uint64_t *entry, uint64_t *end,
                     struct error *error)
{
    Elf64_Ehdr header;
    Elf64_Phdr segments[SEGMENT_LIMIT];
    if (!io_read_at(fd, &header, sizeof header, 0, error) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_machine != EM_X86_64 || header.e_phentsize != sizeof segments[0] ||
        header.e_phnum > SEGMENT_LIMIT)
        return failure(error, "it is not an x86-64 vmlinux");
    if (!io_read_at(fd, segments, header.e_phnum * sizeof segments[0], header.e_phoff, error))
        return false;
    bool entry_loaded = false;
    for (size_t index = 0; index < header.e_phnum; index++) {
        const Elf64_Phdr *segment = &segments[index];
        if (segment->p_type != PT_LOAD)
            continue;
        if (segment->p_filesz > segment->p_memsz || segment->p_memsz > LOAD_LIMIT)
            return failure(error, "a segment is invalid");
        if (!load_range(memory, fd, segment->p_offset, segment->p_filesz, segment->p_paddr, error))
            return false;
        *end = MAX(*end, segment->p_paddr + segment->p_memsz);
        entry_loaded |= header.e_entry - segment->p_paddr < segment->p_filesz;
    }
    *entry = header.e_entry;
    return entry_loaded || failure(error, "its entry point is outside it");
}

static bool load_initramfs(struct guest_memory *memory, int fd, struct loaded_kernel *loaded,
                           struct error *error)
{
    struct stat status;
    char magic[6];
    if (fstat(fd, &status) < 0 || !io_read_at(fd, magic, sizeof magic, 0, error) ||
        memcmp(magic, "070701", sizeof magic) != 0)
        return failure(error, "it is not a cpio archive");
    loaded->initramfs_size = status.st_size;
    return load_range(memory, fd, 0, loaded->initramfs_size, loaded->initramfs_address, error);
}

static bool unusable(const char *what, const char *path, struct error *error)
{
    error_prefix(error, "the guest %s %s is unusable", what, path);
    error_append(error, "; run `make` again, or reinstall Cordon");
    return false;
}

bool kernel_image_load(struct guest_memory *memory, const char *kernel_path,
                       const char *initramfs_path, struct loaded_kernel *loaded,
                       struct error *error)
{
    uint64_t end = 0;
    scoped_fd int kernel = open(kernel_path, O_RDONLY | O_CLOEXEC);
    if (kernel < 0)
        error_set_errno(error, "cannot open it");
    if (kernel < 0 || !load_elf(memory, kernel, &loaded->entry, &end, error))
        return unusable("kernel", kernel_path, error);

    loaded->initramfs_address = roundup(end, LARGE_PAGE);
    scoped_fd int initramfs = open(initramfs_path, O_RDONLY | O_CLOEXEC);
    if (initramfs < 0)
        error_set_errno(error, "cannot open it");
    if (initramfs < 0 || !load_initramfs(memory, initramfs, loaded, error))
        return unusable("initramfs", initramfs_path, error);
    return true;
}
