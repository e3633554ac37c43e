#include "vmm/shared/layers/chain.h"

#include <fcntl.h>
#include <sys/param.h>

#include "vmm/base/cleanup.h"
#include "vmm/shared/layers/generation.h"

void chain_close(struct chain *chain)
{
    for (size_t index = 0; index < chain->fd_count; index++)
        close_fd(&chain->fds[index]);
    free_pointer(&chain->fds);
    extent_list_clear(&chain->extents);
    *chain = (struct chain){0};
}

/* Adds what lies within [start, end) of `list`, from `*position` on. */
static void add_clipped(struct extent_list *result, const struct extent_list *list,
                        size_t *position, uint64_t start, uint64_t end)
{
    for (; *position < list->count && list->items[*position].first < end; ++*position) {
        struct extent extent = list->items[*position];
        uint64_t extent_end = extent.first + extent.count;
        extent.first = MAX(extent.first, start);
        extent.count = MAX(MIN(extent_end, end), extent.first) - extent.first;
        extent_list_add(result, extent);
        if (extent_end > end)
            break;
    }
}

bool chain_push(struct chain *chain, struct layer *layer, struct error *error)
{
    if (!layer->sealed)
        return failure(error, "it was never finished");
    if (chain->fd_count > 0 && layer->block_count != chain->block_count)
        return failure(error, "its size differs from that of the layers below");
    struct extent_list merged = {0};
    size_t position = 0;
    uint64_t start = 0;
    for (size_t index = 0; index < layer->extents.count; index++) {
        struct extent upper = layer->extents.items[index];
        add_clipped(&merged, &chain->extents, &position, start, upper.first);
        extent_list_add(&merged, upper);
        start = upper.first + upper.count;
    }
    add_clipped(&merged, &chain->extents, &position, start, layer->block_count);
    extent_list_clear(&chain->extents);
    chain->extents = merged;
    chain->block_count = layer->block_count;
    *array_append(chain->fds, chain->fd_count) = take_fd(&layer->fd);
    layer_close(layer);
    return true;
}

bool chain_open(struct chain *chain, const char *directory, const struct text_list *names,
                const char *kind, struct error *error)
{
    for (size_t index = 0; index < names->count; index++) {
        uint32_t generation;
        if (!generation_parse(names->items[index], kind, &generation))
            continue;
        scoped_free char *path = generation_path(directory, kind, generation);
        scoped_layer struct layer layer = LAYER_CLOSED;
        if (!layer_open(&layer, path, O_RDONLY, error))
            return false;
        if (!chain_push(chain, &layer, error))
            return failure_within(error, "cannot use %s", path);
        if (chain->extents.count > LAYER_EXTENT_LIMIT)
            return failure(error, "cannot use %s: its changes are too scattered to index", path);
    }
    return chain->fd_count > 0 || failure(error, "%s has no %s layer", directory, kind);
}

struct extent chain_locate(const struct chain *chain, uint64_t block)
{
    const struct extent *items = chain->extents.items;
    size_t low = 0;
    size_t high = chain->extents.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (items[middle].first + items[middle].count <= block)
            low = middle + 1;
        else
            high = middle;
    }
    uint64_t next = low < chain->extents.count ? items[low].first : chain->block_count;
    if (next > block || low == chain->extents.count)
        return (struct extent){block, next - block, BLOCK_ABSENT, -1};
    return (struct extent){block, next + items[low].count - block, items[low].state, items[low].fd};
}
