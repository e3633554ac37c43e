#include "vmm/monitor/saving/memory_layers.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

_Static_assert((int)GUEST_PAGE_SIZE == (int)LAYER_BLOCK_SIZE, "a page is a block");

enum {
    /* Storing up to this many clean pages between two dirty ones spares each clone a mapping. */
    SAVED_GAP = 2,
    /* Unused pages between two extents of one layer are holes in it, and cost nothing to map. */
    MAPPED_GAP = 512,
    /* Well below the kernel's default of 65,530, which each mapping can use two of. */
    MAPPING_LIMIT = 8192,
};

static void add_page(struct layer *layer, uint64_t page, enum block_state state)
{
    struct extent_list *list = &layer->extents;
    struct extent *last = list->count ? &list->items[list->count - 1] : NULL;
    if (last && last->state == BLOCK_DATA && state == BLOCK_DATA &&
        page - (last->first + last->count) <= SAVED_GAP)
        last->count = page + 1 - last->first;
    else
        extent_list_add(list, (struct extent){page, 1, state, layer->fd});
}

/* Devices mark guest pages, but a clone can share only whole pages of the host's. */
static uint64_t widen_to_host_pages(const struct guest_memory *memory, uint64_t marks)
{
    uint64_t count = memory->host_page_size / GUEST_PAGE_SIZE;
    if (count == 1 || marks == 0)
        return marks;
    for (uint64_t page = (UINT64_C(1) << count) - 1; page; page <<= count) {
        if (marks & page)
            marks |= page;
    }
    return marks;
}

static void index_changes(const struct guest_memory *memory, struct layer *layer)
{
    for (uint64_t word = 0; word < layer->block_count / 64; word++) {
        uint64_t dirty = widen_to_host_pages(memory, memory->dirty[word]);
        uint64_t changed = dirty | memory->freed[word];
        if (dirty == 0 && changed == UINT64_MAX) {
            extent_list_add(&layer->extents, (struct extent){word * 64, 64, BLOCK_ZERO, layer->fd});
            continue;
        }
        for (; changed; changed &= changed - 1) {
            int bit = __builtin_ctzll(changed);
            add_page(layer, word * 64 + bit, dirty >> bit & 1 ? BLOCK_DATA : BLOCK_ZERO);
        }
    }
}

static bool write_changes(const struct guest_memory *memory, struct layer *layer,
                          struct error *error)
{
    for (size_t index = 0; index < layer->extents.count; index++) {
        const struct extent *extent = &layer->extents.items[index];
        if (extent->state == BLOCK_DATA &&
            !io_write_at(layer->fd, memory->host + extent->first * GUEST_PAGE_SIZE,
                         extent->count * GUEST_PAGE_SIZE, layer_block_offset(extent->first), error))
            return false;
    }
    return layer_seal(layer, error);
}

bool memory_layers_save(struct guest_memory *memory, const char *path, struct error *error)
{
    scoped_layer struct layer layer = LAYER_CLOSED;
    if (!layer_create(&layer, path, memory->size / GUEST_PAGE_SIZE, error))
        return false;
    index_changes(memory, &layer);
    if (!write_changes(memory, &layer, error)) {
        unlink(path);
        return failure_within(error, "%s", path);
    }
    /* Reading a word that was never written costs no memory; storing a zero in it would. */
    for (uint64_t word = 0; word < layer.block_count / 64; word++) {
        if (memory->dirty[word])
            memory->dirty[word] = 0;
        if (memory->freed[word])
            memory->freed[word] = 0;
    }
    return true;
}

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
