#include "vmm/monitor/machine/working_set.h"

#include <sys/ioctl.h>
#include <sys/mman.h>

#include "vmm/base/files.h"
#include "vmm/monitor/machine/architecture.h"

struct working_set working_set_read(const char *path)
{
    enum {
        FILE_SIZE_LIMIT = 2 * (4 + 8 * WORKING_SET_PAGE_LIMIT)
    };
    struct working_set set = {0};
    struct error absent;
    if (files_read(path, FILE_SIZE_LIMIT, &set.file, &absent)) {
        struct wire_reader lists = wire_reader_of(set.file.data, set.file.size);
        set.written = wire_get_bytes(&lists);
        set.touched = wire_get_bytes(&lists);
    }
    return set;
}

void working_set_clear(struct working_set *set)
{
    wire_writer_clear(&set->file);
}

static bool is_dirty(const struct guest_memory *memory, uint64_t page)
{
    return page < memory->size / GUEST_PAGE_SIZE && (memory->dirty[page / 64] >> page % 64 & 1);
}

void working_set_list_dirty(const struct guest_memory *memory, struct wire_writer *list)
{
    uint64_t budget = WORKING_SET_PAGE_LIMIT;
    for (uint64_t page = 0; page < memory->size / GUEST_PAGE_SIZE && budget > 0;) {
        uint64_t count = 0;
        while (count < budget && is_dirty(memory, page + count))
            count++;
        if (count > 0) {
            wire_put_u32(list, (uint32_t)page);
            wire_put_u32(list, (uint32_t)count);
        }
        budget -= count;
        page += count == 0 && memory->dirty[page / 64] == 0 ? 64 - page % 64 : count + 1;
    }
}

struct cursor {
    struct wire_reader list;
    uint64_t total;
    uint64_t first;
    uint64_t count;
};

static bool advance(struct cursor *cursor, const struct guest_memory *memory)
{
    cursor->first = wire_get_u32(&cursor->list);
    cursor->count = wire_get_u32(&cursor->list);
    cursor->total += cursor->count;
    return cursor->count > 0 && cursor->total <= WORKING_SET_PAGE_LIMIT &&
           cursor->first + cursor->count <= memory->size / GUEST_PAGE_SIZE;
}

bool working_set_unshare_range(struct guest_memory *memory, uint64_t first, uint64_t count)
{
    uint64_t offset = first * GUEST_PAGE_SIZE;
    uint64_t excess = offset % memory->host_page_size;
    return madvise(memory->host + offset - excess, count * GUEST_PAGE_SIZE + excess,
                   MADV_POPULATE_WRITE) == 0;
}

void working_set_unshare(struct guest_memory *memory, struct wire_reader list)
{
    struct cursor cursor = {.list = list};
    while (advance(&cursor, memory) &&
           working_set_unshare_range(memory, cursor.first, cursor.count))
        continue;
}

/* KVM stops short at the end of a region, which only leaves the rest to fault. */
static bool map_range(struct machine *machine, uint64_t first, uint64_t count)
{
    const struct guest_memory *memory = machine->config.memory;
    uint64_t offset = first * GUEST_PAGE_SIZE;
    const struct guest_region *region = &memory->regions[offset >= memory->regions[0].size];
    struct kvm_pre_fault_memory range = {
        .gpa = region->address + offset - region->offset,
        .size = count * GUEST_PAGE_SIZE,
    };
    return ioctl(machine->vcpus[0].fd, KVM_PRE_FAULT_MEMORY, &range) == 0;
}

void working_set_map(struct machine *machine, struct wire_reader list)
{
    struct cursor cursor = {.list = list};
    while (advance(&cursor, machine->config.memory) &&
           map_range(machine, cursor.first, cursor.count))
        continue;
}

void working_set_map_for_boot(struct machine *machine)
{
    enum {
        PAGES_FOR_EACH_OF_THE_TABLE = 64,
        PAGES_BESIDE_THE_TABLE = 1024
    };
    struct guest_memory *memory = machine->config.memory;
    scoped_writer struct wire_writer loaded = {0};
    working_set_list_dirty(memory, &loaded);
    working_set_map(machine, wire_reader_of(loaded.data, loaded.size));
    uint64_t pages = memory->size / GUEST_PAGE_SIZE;
    uint64_t count = pages / PAGES_FOR_EACH_OF_THE_TABLE + PAGES_BESIDE_THE_TABLE;
    if (working_set_unshare_range(memory, pages - count, count))
        map_range(machine, pages - count, count);
}
