#include "vmm/host/saves/manifest.h"

#include <errno.h>
#include <sys/stat.h>

#include "vmm/base/document.h"
#include "vmm/base/platform.h"
#include "vmm/host/store/file_names.h"
#include "vmm/host/store/file_sums.h"
#include "vmm/host/store/image_name.h"
#include "vmm/shared/control/control.h"
#include "vmm/shared/layers/generation.h"

enum {
    FORMAT_WITHOUT_BASE = 1,
    FORMAT = 2, /* 0.1.0 would take the live project for such a snapshot's base */
};

bool manifest_allows(const char *name)
{
    uint32_t generation;
    /* The limit leaves a restored machine room to go on counting. */
    if (generation_parse(name, NULL, &generation))
        return generation < 500000000;
    return text_equal(name, FILE_KERNEL) || text_equal(name, FILE_IMAGE) ||
           text_equal(name, FILE_BASELINE) || text_equal(name, FILE_MOVED);
}

bool manifest_read(struct snapshot *snapshot, struct error *error)
{
    scoped_free char *path = entry_file(&snapshot->entry, FILE_MANIFEST);
    scoped_json json_t *object = document_read(path, FORMAT, error);
    if (!object)
        return false;
    snapshot->name = document_get_text(object, "name");
    snapshot->identifier = document_get_text(object, "id");
    snapshot->sandbox = document_get_text(object, "sandbox");
    snapshot->created = document_get_integer(object, "created");
    snapshot->is_flushed = document_get_flag(object, "flushed");
    snapshot->files = json_incref(json_object_get(object, "files"));
    document_get_text_list(object, "lineage", &snapshot->lineage);
    if (!snapshot->name || !snapshot->identifier || !snapshot->sandbox ||
        json_object_size(snapshot->files) == 0)
        return failure(error, "%s is damaged", path);
    if (!store_check_name(snapshot->name, error) || !store_check_name(snapshot->sandbox, error) ||
        !store_check_name(snapshot->identifier, error) ||
        !specification_decode(object, &snapshot->specification, error) ||
        !image_name_check(snapshot->specification.shape.image, error))
        return failure_within(error, "%s is damaged", path);
    return platform_check_saved(document_get_string(object, "architecture"), error);
}

json_t *manifest_encode(const struct snapshot *snapshot)
{
    int format = snapshot->specification.pinned ? FORMAT : FORMAT_WITHOUT_BASE;
    json_t *object =
        json_pack("{si ss ss ss sI so so}", "format", format, "name", snapshot->name, "id",
                  snapshot->identifier, "sandbox", snapshot->sandbox, "created",
                  (json_int_t)snapshot->created, "lineage", document_text_list(&snapshot->lineage),
                  "files", json_deep_copy(snapshot->files));
    json_object_set_new(object, "architecture", json_string(platform_architecture()));
    if (snapshot->is_flushed)
        json_object_set_new(object, "flushed", json_true());
    specification_encode(&snapshot->specification, object);
    return object;
}

static json_t *survey(const struct entry *entry, json_t *known, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    scoped_json json_t *files = json_object();
    if (!files_list(entry->path, &names, error))
        return NULL;
    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        if (manifest_allows(name) &&
            json_object_set_new(
                files, name, file_sums_take(entry, name, json_object_get(known, name), error)) < 0)
            return NULL;
    }
    return take_pointer(&files);
}

bool manifest_survey(struct snapshot *snapshot, json_t *known, struct error *error)
{
    json_t *files = survey(&snapshot->entry, known, error);
    json_decref(snapshot->files);
    snapshot->files = files;
    return files != NULL;
}

bool manifest_compare(json_t *recorded, json_t *found, struct error *error)
{
    if (json_object_size(found) != json_object_size(recorded))
        return failure(error, "it should have %zu files, but has %zu", json_object_size(recorded),
                       json_object_size(found));
    for (void *at = json_object_iter(found); at; at = json_object_iter_next(found, at)) {
        const char *name = json_object_iter_key(at);
        if (!file_sums_equal(json_object_iter_value(at), json_object_get(recorded, name)))
            return failure(error, "its file %s fails its checksum", name);
    }
    return true;
}

bool snapshot_verify(const struct snapshot *snapshot, enum verification verification,
                     struct error *error)
{
    scoped_json json_t *found =
        survey(&snapshot->entry, verification == VERIFY_CHANGED ? snapshot->files : NULL, error);
    if (found && manifest_compare(snapshot->files, found, error))
        return true;
    error_prefix(error, "the snapshot %s is unusable", snapshot->name);
    error_append(error, "; use another, or import it again");
    return false;
}

static bool name_is_taken(const char *name, struct error *error)
{
    return failure(error, "a snapshot named '%s' exists; remove it, or choose another name", name);
}

bool manifest_check_name_free(const struct runtime *runtime, const char *name, struct error *error)
{
    scoped_free char *path = store_path(runtime, SHELF_SNAPSHOTS, name);
    return store_check_name(name, error) && (!files_exist(path) || name_is_taken(name, error));
}

bool manifest_publish(struct snapshot *snapshot, const struct runtime *runtime, struct error *error)
{
    scoped_json json_t *object = manifest_encode(snapshot);
    scoped_free char *path = entry_file(&snapshot->entry, FILE_MANIFEST);
    scoped_free char *shelf = store_path(runtime, SHELF_SNAPSHOTS, NULL);
    if (!document_write(path, object, DURABILITY_PROCESS, error) ||
        !entry_sync(&snapshot->entry, error))
        return false;
    if (!entry_publish(&snapshot->entry, runtime, SHELF_SNAPSHOTS, snapshot->name, error))
        return error->code == EEXIST ? name_is_taken(snapshot->name, error) : false;
    return files_sync(shelf, error);
}
