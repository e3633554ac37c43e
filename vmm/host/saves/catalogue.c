/* All snapshots together, each with its nearest surviving ancestor. */
#include "vmm/host/saves/snapshots.h"

#include <errno.h>
#include <stdlib.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/document.h"
#include "vmm/shared/layers/generation.h"

/* The bytes of memory and disk in it that `other`, which may be NULL, does not share. */
static json_int_t size_beyond(const struct snapshot *snapshot, const struct snapshot *other)
{
    json_t *files = snapshot->files;
    json_int_t size = 0;
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at)) {
        const char *name = json_object_iter_key(at);
        json_t *file = json_object_iter_value(at);
        uint32_t generation;
        if (generation_parse(name, NULL, &generation) &&
            !(other && json_equal(file, json_object_get(other->files, name))))
            size += document_get_integer(file, "bytes");
    }
    return size;
}

static const struct snapshot *find_parent(const struct snapshot *child, const struct snapshot *all,
                                          size_t count)
{
    for (size_t step = child->lineage.count; step-- > 0;) {
        for (size_t index = 0; index < count; index++) {
            if (text_equal(all[index].identifier, child->lineage.items[step]))
                return &all[index];
        }
    }
    return NULL;
}

static json_t *describe(const struct snapshot *snapshot, const struct snapshot *parent)
{
    scoped_json json_t *origin = snapshot_read_origin(snapshot);
    json_t *object = json_pack(
        "{ss ss? ss sI sI sI}", "name", snapshot->name, "parent", parent ? parent->name : NULL,
        "sandbox", snapshot->sandbox, "created", (json_int_t)snapshot->created, "added_bytes",
        size_beyond(snapshot, parent), "total_bytes", size_beyond(snapshot, NULL));
    json_object_set(object, "reference", json_object_get(origin, "reference") ?: json_null());
    json_object_set(object, "digest", json_object_get(origin, "digest") ?: json_null());
    specification_encode(&snapshot->specification, object);
    specification_drop_secrets(object);
    return object;
}

static int compare_ages(const void *first, const void *second)
{
    int64_t one = ((const struct snapshot *)first)->created;
    int64_t other = ((const struct snapshot *)second)->created;
    return (one > other) - (one < other);
}

json_t *snapshot_describe_all(const struct runtime *runtime, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!store_list(runtime, SHELF_SNAPSHOTS, &names, error))
        return NULL;
    scoped_free struct snapshot *all = allocate(names.count, sizeof *all);
    size_t count = 0;
    for (size_t index = 0; index < names.count; index++) {
        scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
        if (snapshot_open(&snapshot, runtime, names.items[index], error)) {
            close_fd(&snapshot.entry.lock);
            all[count++] = snapshot;
            snapshot = SNAPSHOT_CLOSED;
        } else if (error->code != ENOENT) {
            runtime_notify(runtime, "%s", error->message);
        }
    }
    qsort(all, count, sizeof *all, compare_ages);
    json_t *descriptions = json_array();
    for (size_t index = 0; index < count; index++)
        json_array_append_new(descriptions,
                              describe(&all[index], find_parent(&all[index], all, count)));
    for (size_t index = 0; index < count; index++)
        snapshot_close(&all[index]);
    return descriptions;
}
