#include "images/oci/bundle.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "images/oci/documents/digest.h"
#include "images/oci/flatten.h"
#include "vmm/base/document.h"
#include "vmm/base/io.h"
#include "vmm/base/platform.h"

void bundle_close(struct bundle *bundle)
{
    while (bundle->descriptor_count > 0)
        close(bundle->descriptors[--bundle->descriptor_count]);
    free_pointer(&bundle->descriptors);
}

/* A manifest names these paths, so neither they nor links may lead out of the directory. */
static bool find_in_directory(struct bundle *bundle, const char *path, struct slice *member,
                              struct error *error)
{
    scoped_free char *joined = text_format("%s/%s", bundle->directory, path);
    scoped_free char *root = realpath(bundle->directory, NULL);
    scoped_free char *resolved = root ? realpath(joined, NULL) : NULL;
    if (!resolved)
        return failure_errno(error, "cannot find it");
    scoped_free char *prefix = text_format("%s/", root);
    if (!text_starts_with(resolved, prefix))
        return failure(error, "its path leads out of the directory");
    scoped_fd int fd = open(resolved, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return failure_errno(error, "cannot open it");
    *member = (struct slice){fd, 0, status.st_size};
    *array_append(bundle->descriptors, bundle->descriptor_count) = take_fd(&fd);
    return S_ISREG(status.st_mode) || failure(error, "it is not a file");
}

static bool find_member(struct bundle *bundle, const char *path, struct slice *member,
                        struct error *error)
{
    return (bundle->directory ? find_in_directory(bundle, path, member, error)
                              : builder_find(bundle->archive, path, member, error)) ||
           failure_within(error, "%.200s", path);
}

static bool read_member(struct bundle *bundle, const char *path, struct wire_writer *bytes,
                        struct error *error)
{
    struct slice member;
    if (!find_member(bundle, path, &member, error))
        return false;
    if (member.size > RECIPE_DOCUMENT_LIMIT)
        return failure(error, "%.200s passes the limit of %d bytes", path, RECIPE_DOCUMENT_LIMIT);
    return io_read_at(member.fd, wire_extend(bytes, member.size), member.size, member.offset,
                      error);
}

static json_t *read_document(struct bundle *bundle, const char *path, struct error *error)
{
    scoped_writer struct wire_writer bytes = {0};
    return read_member(bundle, path, &bytes, error) ? recipe_parse_document(&bytes, path, error)
                                                    : NULL;
}

/* NULL unless it is Docker's: a root filesystem may well have some other manifest.json. */
static json_t *read_docker_manifest(struct bundle *bundle)
{
    struct error absent;
    scoped_json json_t *images = read_document(bundle, "manifest.json", &absent);
    return json_object_get(json_array_get(images, 0), "Config") ? take_pointer(&images) : NULL;
}

bool bundle_holds_images(struct bundle *bundle)
{
    struct slice marker;
    struct error absent;
    scoped_json json_t *images = read_docker_manifest(bundle);
    return images || find_member(bundle, "oci-layout", &marker, &absent);
}

/* `image` is an element of Docker's manifest.json or of an OCI index. */
static void list_tags(json_t *image, struct text_list *tags)
{
    static const char *const keys[] = {"org.opencontainers.image.ref.name",
                                       "io.containerd.image.name"};
    document_get_text_list(image, "RepoTags", tags);
    for (size_t index = 0; index < ARRAY_LENGTH(keys); index++) {
        scoped_free char *tag =
            document_get_text(json_object_get(image, "annotations"), keys[index]);
        if (tag)
            text_list_add(tags, tag);
    }
}

static bool has_tag(json_t *image, const char *wanted)
{
    scoped_text_list struct text_list tags = {0};
    list_tags(image, &tags);
    for (size_t index = 0; index < tags.count; index++) {
        scoped_image_name struct image_name name = {0};
        struct error invalid;
        if (text_equal(tags.items[index], wanted) ||
            (image_name_parse(tags.items[index], &name, &invalid) && text_equal(name.text, wanted)))
            return true;
    }
    return false;
}

static json_t *filter_by_tag(json_t *images, const char *tag)
{
    json_t *found = json_array();
    for (size_t index = 0; index < json_array_size(images); index++) {
        if (has_tag(json_array_get(images, index), tag))
            json_array_append(found, json_array_get(images, index));
    }
    return found;
}

/* Returns a list, since in an index one image may have an element for each platform. */
static json_t *choose_images(json_t *images, const char *tag, const struct image_name *name,
                             struct error *error)
{
    const char *const wanted[] = {tag ?: name->text, tag ?: name->version};
    for (size_t index = 0; index < ARRAY_LENGTH(wanted); index++) {
        scoped_json json_t *found = filter_by_tag(images, wanted[index]);
        if (json_array_size(found) > 0)
            return take_pointer(&found);
    }
    scoped_text_list struct text_list tags = {0};
    for (size_t index = 0; index < json_array_size(images); index++)
        list_tags(json_array_get(images, index), &tags);
    scoped_json json_t *alike =
        tags.count ? filter_by_tag(images, tags.items[0]) : json_incref(images);
    if (!tag && json_array_size(alike) == json_array_size(images))
        return take_pointer(&alike);
    error_set(error, "%s; write PATH:TAG with one of its tags:",
              tag ? "no image in it has that tag" : "it holds several images");
    for (size_t index = 0; index < tags.count; index++)
        error_append(error, " %.200s", tags.items[index]);
    return NULL;
}

static char *blob_path(const char *digest)
{
    int algorithm = (int)strcspn(digest, ":");
    return text_format("blobs/%.*s/%s", algorithm, digest, digest + algorithm + 1);
}

static bool read_blob(void *bundle, const char *digest, __attribute__((unused)) bool manifest,
                      struct wire_writer *bytes, struct error *error)
{
    scoped_free char *path = blob_path(digest);
    return read_member(bundle, path, bytes, error);
}

static bool read_layout(struct bundle *bundle, json_t *chosen, struct recipe *recipe,
                        struct slice *layers, struct error *error)
{
    scoped_json json_t *index = json_pack("{sO}", "manifests", chosen);
    const struct recipe_source source = {read_blob, bundle, platform_architecture()};
    if (!recipe_resolve(recipe, index, &source, error))
        return false;
    for (size_t layer = 0; layer < recipe->layer_count; layer++) {
        scoped_free char *path = blob_path(recipe->layers[layer].digest);
        if (!find_member(bundle, path, &layers[layer], error) ||
            !digest_check_slice(recipe->layers[layer].digest, layers[layer], error))
            return false;
    }
    return true;
}

/* Docker states no digest for the configuration, but names its file after one. */
static bool check_named_digest(const char *path, const char *found, struct error *error)
{
    const char *file = basename(path);
    scoped_free char *named = text_format("sha256:%.*s", (int)strcspn(file, "."), file);
    return !image_is_digest(named) || digest_compare(named, found, error);
}

static bool read_saved(struct bundle *bundle, json_t *image, struct recipe *recipe,
                       struct slice *layers, struct error *error)
{
    const char *path = json_string_value(json_object_get(image, "Config")) ?: "";
    scoped_writer struct wire_writer configuration = {0};
    scoped_text_list struct text_list paths = {0};
    document_get_text_list(image, "Layers", &paths);
    if (!read_member(bundle, path, &configuration, error) ||
        !recipe_read_configuration(recipe, &configuration, platform_architecture(), error) ||
        !check_named_digest(path, recipe->id, error))
        return false;
    if (paths.count != recipe->diff_ids.count)
        return failure(error, "its manifest and configuration disagree on the number of layers");
    for (size_t layer = 0; layer < paths.count; layer++) {
        if (!find_member(bundle, paths.items[layer], &layers[layer], error))
            return false;
    }
    return true;
}

char *bundle_flatten(struct bundle *bundle, const struct depot *depot, const char *tag,
                     const struct image_name *name, struct error *error)
{
    /* A recent Docker writes both, with an index that may list platforms that it left out. */
    scoped_json json_t *saved = read_docker_manifest(bundle);
    scoped_json json_t *index = saved ? NULL : read_document(bundle, "index.json", error);
    if (!saved && !index)
        return NULL;
    scoped_json json_t *chosen =
        choose_images(saved ?: json_object_get(index, "manifests"), tag, name, error);
    scoped_recipe struct recipe recipe = {0};
    struct slice layers[RECIPE_LAYER_LIMIT];
    bool read =
        chosen && (saved ? read_saved(bundle, json_array_get(chosen, 0), &recipe, layers, error)
                         : read_layout(bundle, chosen, &recipe, layers, error));
    return read && flatten_layers(depot, &recipe, layers, error) ? take_pointer(&recipe.id) : NULL;
}
