#include "images/oci/artifact.h"

#include <fcntl.h>
#include <stdlib.h>

#include "vmm/base/document.h"

#define ARTIFACT_TYPE "application/vnd.cordon.snapshot.v1"
#define PART_TYPE "application/vnd.cordon.snapshot.part.v1+zstd"
#define ANY_VERSION "application/vnd.cordon.snapshot."
#define TITLE "org.opencontainers.image.title"

void artifact_clear(struct artifact *artifact)
{
    for (size_t index = 0; index < artifact->count; index++) {
        free(artifact->parts[index].name);
        free(artifact->parts[index].blob.digest);
    }
    free(artifact->parts);
    free(artifact->reference);
    free(artifact->digest);
    *artifact = (struct artifact){0};
}

bool artifact_name(struct artifact *artifact, const char *reference, struct image_name *name,
                   struct error *error)
{
    if (!snapshot_check_reference(reference, error) || !image_name_parse(reference, name, error))
        return false;
    artifact->reference = text_format("%s/%s%c%s", name->registry, name->repository,
                                      name->pinned ? '@' : ':', name->version);
    return true;
}

static struct artifact_part *add_part(struct artifact *artifact, const char *name)
{
    struct artifact_part *part = array_append(artifact->parts, artifact->count);
    *part = (struct artifact_part){.name = text_copy(name)};
    return part;
}

void artifact_list_parts(struct artifact *artifact, const struct snapshot *snapshot)
{
    scoped_text_list struct text_list names = {0};
    archive_list_parts(snapshot, &names);
    for (size_t index = 0; index < names.count; index++)
        add_part(artifact, names.items[index]);
}

static json_t *encode_blob(const struct blob *blob, const char *type)
{
    return json_pack("{ss* ss sI}", "mediaType", type, "digest", blob->digest, "size",
                     (json_int_t)blob->size);
}

static bool decode_blob(json_t *descriptor, struct blob *blob, struct error *error)
{
    if (!recipe_check_descriptor(descriptor, error))
        return false;
    blob->digest = document_get_text(descriptor, "digest");
    blob->size = document_get_integer(descriptor, "size");
    return true;
}

json_t *artifact_encode_manifest(const struct artifact *artifact, const struct blob *configuration)
{
    json_t *layers = json_array();
    for (size_t index = 0; index < artifact->count; index++) {
        const struct artifact_part *part = &artifact->parts[index];
        json_t *layer = encode_blob(&part->blob, PART_TYPE);
        json_object_set_new(layer, "annotations", json_pack("{ss}", TITLE, part->name));
        json_array_append_new(layers, layer);
    }
    return json_pack("{si ss ss so so}", "schemaVersion", 2, "mediaType", REGISTRY_MANIFEST_TYPE,
                     "artifactType", ARTIFACT_TYPE, "config",
                     encode_blob(configuration, RECIPE_SNAPSHOT_TYPE), "layers", layers);
}

static bool check_type(json_t *descriptor, const char *wanted, struct error *error)
{
    const char *type = json_string_value(json_object_get(descriptor, "mediaType")) ?: "";
    if (text_equal(type, wanted))
        return true;
    return text_starts_with(type, ANY_VERSION)
               ? failure(error, "it is in a format that is newer than this Cordon; upgrade Cordon")
               : failure(error,
                         "it is not a Cordon snapshot; for an image use `cordon image pull`");
}

json_t *artifact_read_description(json_t *manifest, const struct recipe_source *source,
                                  struct error *error)
{
    json_t *descriptor = json_object_get(manifest, "config");
    scoped_writer struct wire_writer bytes = {0};
    if (!check_type(descriptor, RECIPE_SNAPSHOT_TYPE, error) ||
        !recipe_read_described(descriptor, false, source, &bytes, error))
        return NULL;
    return recipe_parse_document(&bytes, "configuration", error);
}

static json_t *find_layer(json_t *layers, const char *name)
{
    for (size_t index = 0; index < json_array_size(layers); index++) {
        json_t *layer = json_array_get(layers, index);
        json_t *title = json_object_get(json_object_get(layer, "annotations"), TITLE);
        if (text_equal(json_string_value(title), name))
            return layer;
    }
    return NULL;
}

bool artifact_read_layers(struct artifact *artifact, json_t *manifest, struct error *error)
{
    json_t *layers = json_object_get(manifest, "layers");
    for (size_t index = 0; index < artifact->count; index++) {
        struct artifact_part *part = &artifact->parts[index];
        json_t *layer = find_layer(layers, part->name);
        if (!layer || json_array_size(layers) != artifact->count)
            return failure(error, "its manifest and configuration disagree on its files");
        if (!check_type(layer, PART_TYPE, error) || !decode_blob(layer, &part->blob, error))
            return false;
    }
    return true;
}

bool artifact_record(const struct artifact *artifact, const struct snapshot *snapshot,
                     struct error *error)
{
    json_t *parts = json_object();
    for (size_t index = 0; index < artifact->count; index++)
        json_object_set_new(parts, artifact->parts[index].name,
                            encode_blob(&artifact->parts[index].blob, NULL));
    scoped_json json_t *record =
        json_pack("{si ss ss so}", "format", SNAPSHOT_ORIGIN_FORMAT, "reference",
                  artifact->reference, "digest", artifact->digest, "parts", parts);
    scoped_free char *path = entry_file(&snapshot->entry, FILE_ORIGIN);
    return document_write(path, record, DURABILITY_PROCESS, error);
}

bool artifact_read_record(struct artifact *artifact, const struct snapshot *snapshot)
{
    scoped_json json_t *record = snapshot_read_origin(snapshot);
    artifact->reference = document_get_text(record, "reference");
    artifact->digest = document_get_text(record, "digest");
    artifact_list_parts(artifact, snapshot);
    for (size_t index = 0; index < artifact->count; index++) {
        struct artifact_part *part = &artifact->parts[index];
        json_t *blob = json_object_get(json_object_get(record, "parts"), part->name);
        struct error damage;
        if (!decode_blob(blob, &part->blob, &damage))
            return false;
    }
    return artifact->reference && artifact->digest;
}

void artifact_visit_recorded(const struct runtime *runtime,
                             void (*visit)(void *context, const struct snapshot *snapshot,
                                           const struct artifact *recorded),
                             void *context)
{
    scoped_free char *shelf = store_path(runtime, SHELF_SNAPSHOTS, NULL);
    scoped_text_list struct text_list names = {0};
    struct error skipped;
    files_list(shelf, &names, &skipped);
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *record = text_format("%s/%s/" FILE_ORIGIN, shelf, names.items[index]);
        scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
        scoped_artifact struct artifact recorded = {0};
        if (files_exist(record) &&
            snapshot_open(&snapshot, runtime, names.items[index], &skipped) &&
            artifact_read_record(&recorded, &snapshot))
            visit(context, &snapshot, &recorded);
    }
}

json_t *artifact_describe(const struct artifact *artifact, const struct snapshot *snapshot)
{
    json_int_t bytes = 0;
    json_int_t transferred_bytes = 0;
    json_t *transferred = json_array();
    for (size_t index = 0; index < artifact->count; index++) {
        const struct artifact_part *part = &artifact->parts[index];
        bytes += (json_int_t)part->blob.size;
        if (part->transferred) {
            transferred_bytes += (json_int_t)part->blob.size;
            json_array_append_new(transferred, json_string(part->name));
        }
    }
    return json_pack("{ss ss ss sI sI so}", "name", snapshot->name, "reference",
                     artifact->reference, "digest", artifact->digest, "bytes", bytes,
                     "transferred_bytes", transferred_bytes, "transferred", transferred);
}

/* Not O_TMPFILE, which some filesystems lack. */
int artifact_open_scratch(const struct runtime *runtime, struct error *error)
{
    scoped_entry struct entry directory = ENTRY_EMPTY;
    if (!entry_stage(&directory, runtime, error))
        return -1;
    int fd = openat(directory.lock, "blob", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        error_set_errno(error, "cannot create a file in %s", directory.path);
    return fd;
}
