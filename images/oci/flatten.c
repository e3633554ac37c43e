#include "images/oci/flatten.h"

#include <stdlib.h>
#include <unistd.h>

#include "images/oci/documents/digest.h"
#include "images/oci/registry/progress.h"
#include "vmm/base/io.h"

static bool unpack_layers(struct builder *builder, const struct text_list *diff_ids,
                          const struct slice *layers, struct error *error)
{
    uint64_t total = 0;
    for (size_t index = 0; index < diff_ids->count; index++)
        total += layers[index].size;
    uint64_t done = 0;
    for (size_t index = 0; index < diff_ids->count; index++) {
        progress_show("unpacking", done, total);
        if (!builder_add(builder, layers[index], diff_ids->items[index], error))
            return failure_within(error, "layer %zu", index + 1);
        done += layers[index].size;
    }
    progress_show("unpacking", total, total);
    return true;
}

bool flatten_layers(const struct depot *depot, const struct recipe *recipe,
                    const struct slice *layers, struct error *error)
{
    scoped_writer struct wire_writer trailer = {0};
    scoped_claim struct claim claim = CLAIM_EMPTY;
    if (!image_defaults_encode(&recipe->defaults, &trailer, error) ||
        !depot_claim(depot, SHELF_IMAGE_ROOTS, recipe->id, &claim, error))
        return false;
    if (claim.fd < 0)
        return true;
    scoped_builder struct builder builder = BUILDER_CLOSED;
    bool stored =
        builder_start(&builder, depot, claim.fd, error) &&
        unpack_layers(&builder, &recipe->diff_ids, layers, error) &&
        builder_finish(&builder, error) &&
        io_write_at(claim.fd, trailer.data, trailer.size, lseek(claim.fd, 0, SEEK_END), error) &&
        claim_publish(&claim, error);
    progress_erase();
    return stored;
}

char *flatten_tree(struct builder *builder, struct claim *claim, struct error *error)
{
    if (!builder_finish(builder, error))
        return NULL;
    const struct slice whole = {claim->fd, 0, lseek(claim->fd, 0, SEEK_END)};
    scoped_free char *id = digest_of_slice(NULL, whole, error);
    if (!id)
        return NULL;
    free(claim->path);
    claim->path = store_path(builder->depot->runtime, SHELF_IMAGE_ROOTS, id);
    return claim_publish(claim, error) ? take_pointer(&id) : NULL;
}
