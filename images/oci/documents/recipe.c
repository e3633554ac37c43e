#include "images/oci/documents/recipe.h"

#include <stdlib.h>
#include <string.h>

#include "images/oci/documents/digest.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/document.h"
#include "vmm/host/store/image_name.h"

enum {
    INDEX_DEPTH_LIMIT = 4
};

void recipe_clear(struct recipe *recipe)
{
    free(recipe->id);
    image_defaults_clear(&recipe->defaults);
    text_list_clear(&recipe->diff_ids);
    for (size_t index = 0; index < recipe->layer_count; index++)
        free(recipe->layers[index].digest);
    free(recipe->layers);
    *recipe = (struct recipe){0};
}

static const char *get_text(json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

json_t *recipe_parse_document(const struct wire_writer *bytes, const char *what,
                              struct error *error)
{
    json_error_t reason;
    json_t *document = json_loadb((const char *)bytes->data ?: "", bytes->size, 0, &reason);
    if (!document)
        error_set(error, "its %s is not JSON (%s)", what, reason.text);
    return document;
}

static void read_defaults(json_t *config, struct image_defaults *defaults)
{
    const char *user = get_text(config, "User");
    const char *directory = get_text(config, "WorkingDir");
    defaults->user = text_format("%s%s", user[0] && user[0] != ':' ? "" : "root", user);
    defaults->directory = text_format("%s%s", directory[0] == '/' ? "" : "/", directory);
    document_get_text_list(config, "Entrypoint", &defaults->entrypoint);
    document_get_text_list(config, "Cmd", &defaults->command);
    /* This is how a Dockerfile takes back the entry point of the image below it. */
    if (defaults->entrypoint.count == 1 && !defaults->entrypoint.items[0][0])
        text_list_clear(&defaults->entrypoint);
    scoped_text_list struct text_list variables = {0};
    document_get_text_list(config, "Env", &variables);
    for (size_t index = 0; index < variables.count; index++) {
        if (variables.items[index][0] != '=' && strchr(variables.items[index], '='))
            text_list_add(&defaults->environment, variables.items[index]);
    }
}

static bool read_diff_ids(json_t *list, struct text_list *diff_ids, struct error *error)
{
    if (json_array_size(list) > RECIPE_LAYER_LIMIT)
        return failure(error, "it passes the limit of %d layers", RECIPE_LAYER_LIMIT);
    for (size_t index = 0; index < json_array_size(list); index++) {
        const char *digest = json_string_value(json_array_get(list, index)) ?: "";
        if (!image_is_digest(digest))
            return failure(error, "its configuration has the invalid digest '%.200s'", digest);
        text_list_add(diff_ids, digest);
    }
    return true;
}

bool recipe_read_configuration(struct recipe *recipe, const struct wire_writer *bytes,
                               const char *architecture, struct error *error)
{
    scoped_json json_t *document = recipe_parse_document(bytes, "configuration", error);
    if (!document)
        return false;
    json_t *rootfs = json_object_get(document, "rootfs");
    if (!text_equal(get_text(rootfs, "type"), "layers"))
        return failure(error, "it is some other artifact than a container image");
    const char *its_system = get_text(document, "os");
    const char *its_architecture = get_text(document, "architecture");
    if ((its_system[0] && !text_equal(its_system, "linux")) ||
        (its_architecture[0] && !text_equal(its_architecture, architecture)))
        return failure(error, "it is for %.40s/%.40s; use an image for linux/%s", its_system,
                       its_architecture, architecture);
    recipe->id = digest_of_memory(NULL, bytes->data, bytes->size);
    read_defaults(json_object_get(document, "config"), &recipe->defaults);
    return read_diff_ids(json_object_get(rootfs, "diff_ids"), &recipe->diff_ids, error);
}

bool recipe_check_descriptor(json_t *descriptor, struct error *error)
{
    json_t *size = json_object_get(descriptor, "size");
    return (image_is_digest(get_text(descriptor, "digest")) && json_is_integer(size) &&
            json_integer_value(size) >= 0) ||
           failure(error, "it refers to '%.200s', which lacks a valid digest or size",
                   get_text(descriptor, "digest"));
}

bool recipe_read_described(json_t *descriptor, bool manifest, const struct recipe_source *source,
                           struct wire_writer *bytes, struct error *error)
{
    const char *digest = get_text(descriptor, "digest");
    if (!recipe_check_descriptor(descriptor, error) ||
        !source->read(source->context, digest, manifest, bytes, error) ||
        !digest_check_bytes(digest, bytes->data, bytes->size, error))
        return false;
    return bytes->size == (uint64_t)document_get_integer(descriptor, "size") ||
           failure(error, "%s is not of the size that is stated for it", digest);
}

static bool read_manifest(struct recipe *recipe, json_t *manifest,
                          const struct recipe_source *source, struct error *error)
{
    if (text_equal(get_text(json_object_get(manifest, "config"), "mediaType"),
                   RECIPE_SNAPSHOT_TYPE))
        return failure(error, "it is a snapshot, not an image; use `cordon snapshot pull`");
    scoped_writer struct wire_writer configuration = {0};
    if (!recipe_read_described(json_object_get(manifest, "config"), false, source, &configuration,
                               error) ||
        !recipe_read_configuration(recipe, &configuration, source->architecture, error))
        return false;
    json_t *layers = json_object_get(manifest, "layers");
    if (json_array_size(layers) != recipe->diff_ids.count)
        return failure(error, "its manifest and configuration disagree on the number of layers");
    for (size_t index = 0; index < json_array_size(layers); index++) {
        json_t *layer = json_array_get(layers, index);
        if (!recipe_check_descriptor(layer, error))
            return false;
        *array_append(recipe->layers, recipe->layer_count) = (struct blob){
            text_copy(get_text(layer, "digest")), document_get_integer(layer, "size")};
    }
    return true;
}

/* The higher, the better it suits. 0: not at all. */
static int rank_platform(json_t *platform, const char *architecture)
{
    if (!platform)
        return 1;
    if (!text_equal(get_text(platform, "os"), "linux") ||
        !text_equal(get_text(platform, "architecture"), architecture))
        return 0;
    /* The other variants need instructions that this processor may lack. */
    const char *variant = get_text(platform, "variant");
    return !variant[0] || text_equal(variant, "v1") || text_equal(variant, "v8") ? 3 : 2;
}

static json_t *choose_manifest(json_t *manifests, const char *architecture, struct error *error)
{
    json_t *best = NULL;
    int best_rank = 0;
    error_set(error, "it has no image for linux/%s", architecture);
    for (size_t index = 0; index < json_array_size(manifests); index++) {
        json_t *candidate = json_array_get(manifests, index);
        json_t *platform = json_object_get(candidate, "platform");
        int rank = rank_platform(platform, architecture);
        if (rank > best_rank) {
            best = candidate;
            best_rank = rank;
        }
        error_append(error, "%s %.40s/%.40s", index ? "," : ", only for", get_text(platform, "os"),
                     get_text(platform, "architecture"));
    }
    return best;
}

json_t *recipe_find_manifest(json_t *document, const struct recipe_source *source,
                             struct error *error)
{
    scoped_json json_t *current = json_incref(document);
    for (int depth = 0; depth <= INDEX_DEPTH_LIMIT; depth++) {
        if (document_get_integer(current, "schemaVersion") == 1) {
            error_set(error, "its manifest is in Docker's obsolete schema 1; push it again with a "
                             "current tool");
            return NULL;
        }
        json_t *manifests = json_object_get(current, "manifests");
        if (!manifests)
            return take_pointer(&current);
        json_t *chosen = choose_manifest(manifests, source->architecture, error);
        scoped_writer struct wire_writer bytes = {0};
        if (!chosen || !recipe_read_described(chosen, true, source, &bytes, error))
            return NULL;
        json_decref(current);
        current = recipe_parse_document(&bytes, "manifest", error);
        if (!current)
            return NULL;
    }
    error_set(error, "its indexes pass the limit of %d levels", INDEX_DEPTH_LIMIT);
    return NULL;
}

bool recipe_resolve(struct recipe *recipe, json_t *document, const struct recipe_source *source,
                    struct error *error)
{
    scoped_json json_t *manifest = recipe_find_manifest(document, source, error);
    return manifest && read_manifest(recipe, manifest, source, error);
}
