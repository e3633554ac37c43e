#include "vmm/machine/dirty_log.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "vmm/machine/architecture.h"

bool dirty_log_attach_memory(struct machine *machine, struct error *error)
{
    const struct guest_memory *memory = machine->config.memory;
    /* Manual protection is what lets freed pages be struck from the log. */
    const struct kvm_enable_cap manual = {
        .cap = KVM_CAP_MANUAL_DIRTY_LOG_PROTECT2,
        .args = {KVM_DIRTY_LOG_MANUAL_PROTECT_ENABLE},
    };
    if (!kvm_call(machine->vm_fd, KVM_ENABLE_CAP, &manual, error))
        return false;
    for (uint32_t slot = 0; slot < ARRAY_LENGTH(memory->regions); slot++) {
        const struct guest_region *region = &memory->regions[slot];
        const struct kvm_userspace_memory_region description = {
            .slot = slot,
            .flags = KVM_MEM_LOG_DIRTY_PAGES,
            .guest_phys_addr = region->address,
            .memory_size = region->size,
            .userspace_addr = (uintptr_t)(memory->host + region->offset),
        };
        if (region->size > 0 &&
            !kvm_call(machine->vm_fd, KVM_SET_USER_MEMORY_REGION, &description, error))
            return false;
    }
    return true;
}

static bool collect_region(struct machine *machine, uint32_t slot, struct error *error)
{
    struct guest_memory *memory = machine->config.memory;
    const struct guest_region *region = &memory->regions[slot];
    uint64_t page_size = sysconf(_SC_PAGESIZE);
    uint64_t pages = region->size / page_size;
    scoped_free uint64_t *bitmap = allocate(howmany(pages, 64), sizeof *bitmap);
    const struct kvm_dirty_log log = {.slot = slot, .dirty_bitmap = bitmap};
    if (!kvm_call(machine->vm_fd, KVM_GET_DIRTY_LOG, &log, error))
        return false;
    for (uint64_t word = 0; word < howmany(pages, 64); word++) {
        for (uint64_t bits = bitmap[word]; bits; bits &= bits - 1) {
            uint64_t page = word * 64 + __builtin_ctzll(bits);
            guest_memory_mark_dirty(memory, memory->host + region->offset + page * page_size,
                                    page_size);
        }
    }
    const struct kvm_clear_dirty_log clear = {
        .slot = slot,
        .num_pages = (uint32_t)pages,
        .dirty_bitmap = bitmap,
    };
    return kvm_call(machine->vm_fd, KVM_CLEAR_DIRTY_LOG, &clear, error);
}

bool dirty_log_collect(struct machine *machine, struct error *error)
{
    const struct guest_memory *memory = machine->config.memory;
    for (uint32_t slot = 0; slot < ARRAY_LENGTH(memory->regions); slot++) {
        if (memory->regions[slot].size > 0 && !collect_region(machine, slot, error))
            return false;
    }
    return true;
}

void machine_release_memory(struct machine *machine, void *host, size_t size)
{
    struct guest_memory *memory = machine->config.memory;
    uint64_t offset = (uint8_t *)host - memory->host;
    uint32_t slot = offset >= memory->regions[0].size;
    uint64_t region_offset = memory->regions[slot].offset;

    /* KVM clears its log 64 pages at a time. Linux reports far larger, aligned blocks. */
    uint64_t page_size = sysconf(_SC_PAGESIZE);
    uint64_t first_word = howmany(offset - region_offset, 64 * page_size);
    uint64_t end_word = (offset - region_offset + size) / (64 * page_size);
    if (end_word <= first_word)
        return;
    uint64_t words = end_word - first_word;
    scoped_free uint64_t *bitmap = allocate(words, sizeof *bitmap);
    memset(bitmap, 0xff, words * sizeof *bitmap);
    const struct kvm_clear_dirty_log clear = {
        .slot = slot,
        .first_page = first_word * 64,
        .num_pages = (uint32_t)words * 64,
        .dirty_bitmap = bitmap,
    };
    uint8_t *start = memory->host + region_offset + first_word * 64 * page_size;
    struct error ignored;
    /* Where a layer is mapped, the pages go back to its bytes. The guest reads neither. */
    if (kvm_call(machine->vm_fd, KVM_CLEAR_DIRTY_LOG, &clear, &ignored) &&
        madvise(start, words * 64 * page_size, MADV_DONTNEED) == 0)
        guest_memory_mark_freed(memory, start, words * 64 * page_size);
}
