#include "vmm/monitor/machine/x86_64/kernel_image.h"

#include <elf.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/io.h"
#include "vmm/monitor/machine/x86_64/layout.h"

#define LOAD_LIMIT (UINT64_C(1) << 30)
enum {
    SEGMENT_LIMIT = 32
};

bool kernel_image_load(struct guest_memory *memory, int fd, struct loaded_kernel *loaded,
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
        if (segment->p_paddr < HIGH_MEMORY || segment->p_paddr > LOAD_LIMIT - segment->p_memsz)
            return failure(error, "it does not fit in the guest's memory");
        if (!boot_files_copy(memory, fd, segment->p_offset, segment->p_filesz, segment->p_paddr,
                             error))
            return false;
        loaded->end = MAX(loaded->end, segment->p_paddr + segment->p_memsz);
        entry_loaded |= header.e_entry - segment->p_paddr < segment->p_filesz;
    }
    loaded->entry = header.e_entry;
    return entry_loaded || failure(error, "its entry point is outside it");
}
