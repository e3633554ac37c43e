#include "images/oci/pull.h"

#include <fcntl.h>
#include <unistd.h>

#include "images/oci/downloads.h"
#include "images/oci/flatten.h"
#include "vmm/base/document.h"
#include "vmm/base/units.h"

struct open_layers {
    struct slice slices[RECIPE_LAYER_LIMIT];
    size_t count;
};

static void close_layers(struct open_layers *layers)
{
    while (layers->count > 0)
        close(layers->slices[--layers->count].fd);
}

static bool flatten_downloads(const struct depot *depot, const struct recipe *recipe,
                              struct error *error)
{
    scoped(close_layers) struct open_layers layers = {0};
    for (size_t index = 0; index < recipe->layer_count; index++) {
        const struct blob *blob = &recipe->layers[index];
        scoped_free char *path = store_path(depot->runtime, SHELF_IMAGE_BLOBS, blob->digest);
        int fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            return failure_errno(error, "cannot open %s", path);
        layers.slices[layers.count++] = (struct slice){fd, 0, blob->size};
    }
    return flatten_layers(depot, recipe, layers.slices, error);
}

static bool provide_root(const struct depot *depot, struct registry *registry,
                         const struct image_name *name, const struct recipe *recipe,
                         struct error *error)
{
    scoped_free char *root = store_path(depot->runtime, SHELF_IMAGE_ROOTS, recipe->id);
    if (files_exist(root))
        return true;
    uint64_t total = 0;
    for (size_t index = 0; index < recipe->layer_count; index++) {
        if (recipe->layers[index].size > depot->byte_limit - total)
            return unpacking_refuse_size(depot->byte_limit, error);
        total += recipe->layers[index].size;
    }
    runtime_notify(depot->runtime, "pulling %s from %s (%s)", name->text, registry->host,
                   units_format_size(total).text);
    return downloads_complete(depot, registry, recipe, error) &&
           flatten_downloads(depot, recipe, error);
}

static bool pull(const struct depot *depot, const struct image_name *name, struct error *error)
{
    scoped(registry_cleanup) struct registry *registry =
        registry_create(depot->runtime, name, REGISTRY_PULL, error);
    scoped_recipe struct recipe recipe = {0};
    scoped_free char *digest = NULL;
    scoped_json json_t *document =
        registry ? registry_resolve(registry, name, &digest, error) : NULL;
    const struct recipe_source source = registry_source(registry);
    if (!document || !recipe_resolve(&recipe, document, &source, error) ||
        !provide_root(depot, registry, name, &recipe, error))
        return false;
    scoped_text_list struct text_list blobs = {0};
    for (size_t index = 0; index < recipe.layer_count; index++)
        text_list_add(&blobs, recipe.layers[index].digest);
    return depot_set_name(depot, name, recipe.id, digest, &blobs, error);
}

bool pull_image(const struct depot *depot, const struct image_name *name, struct error *error)
{
    return pull(depot, name, error) || failure_within(error, "cannot pull %s", name->text);
}
