#include "vmm/host/launch/unflushed.h"

#include <errno.h>
#include <fcntl.h>

#include "vmm/base/document.h"
#include "vmm/base/process.h"
#include "vmm/host/store/file_names.h"
#include "vmm/host/store/file_sums.h"
#include "vmm/shared/layers/generation.h"
#include "vmm/shared/layers/layer.h"

enum {
    FORMAT = 1,
    SUMMED_DISK_LIMIT = 16 << 20,
};

bool unflushed_begin(const struct entry *entry, struct error *error)
{
    scoped_free char *path = entry_file(entry, FILE_UNFLUSHED);
    if (files_exist(path))
        return true;
    scoped_text_list struct text_list names = {0};
    uint32_t saved;
    if (!store_list_saved(entry->path, &names, &saved, error))
        return false;
    scoped_free char *boot = process_describe_boot();
    scoped_json json_t *record =
        json_pack("{si ss? sI}", "format", FORMAT, "boot", boot, "flushed", (json_int_t)saved);
    return document_write(path, record, DURABILITY_POWER, error);
}

static json_t *sum_or_flush(const struct entry *entry, const char *name, json_t *known,
                            struct error *error)
{
    scoped_free char *path = entry_file(entry, name);
    scoped_layer struct layer layer = LAYER_CLOSED;
    if (!layer_open(&layer, path, O_RDONLY, error))
        return NULL;
    if (text_starts_with(name, KIND_MEMORY) || layer_data_size(&layer) <= SUMMED_DISK_LIMIT)
        return file_sums_take(entry, name, known, error);
    /* The guest's own flushes have put nearly all of a large disk layer on the device already. */
    return files_sync(path, error) ? json_pack("{ss}", "checksum", "0000000000000000") : NULL;
}

/* The layers of the newest save that came after the generation `flushed`, by name. */
static json_t *sum_layers(const struct entry *entry, int64_t flushed, json_t *known,
                          struct error *error)
{
    scoped_text_list struct text_list names = {0};
    scoped_json json_t *layers = json_object();
    uint32_t saved, generation;
    if (!store_list_saved(entry->path, &names, &saved, error))
        return NULL;
    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        if (generation_is_layer(name) && generation_parse(name, NULL, &generation) &&
            generation > flushed && generation <= saved &&
            json_object_set_new(layers, name,
                                sum_or_flush(entry, name, json_object_get(known, name), error)))
            return NULL;
    }
    return take_pointer(&layers);
}

bool unflushed_sum(const struct entry *entry, struct error *error)
{
    scoped_free char *path = entry_file(entry, FILE_UNFLUSHED);
    scoped_json json_t *record = document_read(path, FORMAT, error);
    if (!record)
        return false;
    json_t *layers = sum_layers(entry, document_get_integer(record, "flushed"),
                                json_object_get(record, "layers"), error);
    /* A power cut may leave the old file or a damaged one, and both fail the check. */
    return json_object_set_new(record, "layers", layers) == 0 &&
           document_write(path, record, DURABILITY_PROCESS, error);
}

bool unflushed_forget(const struct entry *entry, struct error *error)
{
    scoped_free char *path = entry_file(entry, FILE_UNFLUSHED);
    return files_remove_tree(path, error);
}

bool unflushed_flush(const struct entry *entry, struct error *error)
{
    return entry_sync(entry, error) && unflushed_forget(entry, error) &&
           files_sync(entry->path, error);
}

static bool have_same_checksums(json_t *recorded, json_t *found)
{
    for (void *at = json_object_iter(found); at; at = json_object_iter_next(found, at)) {
        if (!file_sums_equal(json_object_iter_value(at),
                             json_object_get(recorded, json_object_iter_key(at))))
            return false;
    }
    return found && json_object_size(found) == json_object_size(recorded);
}

bool unflushed_check(const struct entry *entry, struct error *error)
{
    scoped_free char *path = entry_file(entry, FILE_UNFLUSHED);
    if (!files_exist(path))
        return true;
    scoped_json json_t *record = document_read(path, FORMAT, error);
    scoped_free char *then = document_get_text(record, "boot");
    scoped_free char *now = process_describe_boot();
    /* Until the host restarts, its cache is as good as its device. */
    if (now && text_equal(then, now))
        return true;
    scoped_json json_t *found =
        record ? sum_layers(entry, document_get_integer(record, "flushed"), NULL, error) : NULL;
    if (have_same_checksums(json_object_get(record, "layers"), found))
        return unflushed_forget(entry, error);
    return refusal(error, EBADMSG, "the host went down before its last save had reached the disk");
}
