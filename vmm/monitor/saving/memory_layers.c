#include "vmm/monitor/saving/memory_layers.h"

#include <sys/mman.h>
#include <sys/param.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

_Static_assert((int)GUEST_PAGE_SIZE == (int)LAYER_BLOCK_SIZE, "a page is a block");

enum {
    /* Unused pages between two extents of one layer are holes in it, and cost nothing to map. */
    MAPPED_GAP = 512,
    /* Well below the kernel's default of 65,530, which each mapping can use two of. */
    MAPPING_LIMIT = 8192,
};

/* The guest has no use for freed pages, so they may be mapped from anywhere or not at all. */
static void plan_mappings(const struct chain *chain, struct extent_list *plan)
{
    for (size_t index = 0; index < chain->extents.count; index++) {
        struct extent extent = chain->extents.items[index];
        struct extent *last = plan->count ? &plan->items[plan->count - 1] : NULL;
        if (extent.state != BLOCK_DATA)
            continue;
        if (last && last->fd == extent.fd &&
            extent.first - (last->first + last->count) <= MAPPED_GAP)
            last->count = extent.first + extent.count - last->first;
        else
            extent_list_add(plan, extent);
    }
}

/* The length below which extents are copied instead, to keep the mappings within their limit. */
static uint64_t shortest_mapping(const struct extent_list *plan)
{
    for (uint64_t length = 1;; length *= 2) {
        size_t mappings = 0;
        for (size_t index = 0; index < plan->count; index++)
            mappings += plan->items[index].count >= length;
        if (mappings <= MAPPING_LIMIT)
            return length;
    }
}

static bool copy_pages(struct guest_memory *memory, int fd, uint64_t first, uint64_t end,
                       struct error *error)
{
    return first == end ||
           io_read_at(fd, memory->host + first * GUEST_PAGE_SIZE, (end - first) * GUEST_PAGE_SIZE,
                      layer_block_offset(first), error) ||
           failure_within(error, "the saved memory");
}

/* An extent that a host with smaller pages saved may share its first and last with others. */
static bool place_extent(struct guest_memory *memory, const struct extent *extent,
                         uint64_t shortest, struct error *error)
{
    uint64_t unit = memory->host_page_size / GUEST_PAGE_SIZE;
    uint64_t end = extent->first + extent->count;
    uint64_t whole_first = roundup(extent->first, unit);
    uint64_t whole_end = end / unit * unit;
    if (extent->count < shortest || whole_first >= whole_end)
        return copy_pages(memory, extent->fd, extent->first, end, error);
    if (mmap(memory->host + whole_first * GUEST_PAGE_SIZE,
             (whole_end - whole_first) * GUEST_PAGE_SIZE, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, extent->fd,
             (off_t)layer_block_offset(whole_first)) == MAP_FAILED)
        return failure_errno(error, "cannot map the saved memory");
    return copy_pages(memory, extent->fd, extent->first, whole_first, error) &&
           copy_pages(memory, extent->fd, whole_end, end, error);
}

bool memory_layers_map(struct guest_memory *memory, const struct chain *chain, struct error *error)
{
    if (chain->block_count != memory->size / GUEST_PAGE_SIZE)
        return failure(error, "the saved memory is not the size of the machine's");
    scoped(extent_list_clear) struct extent_list plan = {0};
    plan_mappings(chain, &plan);
    uint64_t shortest = shortest_mapping(&plan);
    for (size_t index = 0; index < plan.count; index++) {
        if (!place_extent(memory, &plan.items[index], shortest, error))
            return false;
    }
    return true;
}
