/* Making a snapshot of untrusted records. */
#include "vmm/host/saves/archive.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "vmm/base/document.h"
#include "vmm/base/io.h"
#include "vmm/base/units.h"
#include "vmm/host/saves/archive_base.h"
#include "vmm/host/saves/manifest.h"
#include "vmm/host/store/file_sums.h"
#include "vmm/shared/layers/generation.h"
#include "vmm/shared/layers/layer.h"
#include "vmm/shared/protocol/tree.h"

#define FILE_SIZE_LIMIT (2048 * GIBIBYTE)

void archive_import_close(struct archive_import *import)
{
    entry_release(&import->frozen);
    json_decref(import->surveyed);
    close_fd(&import->fd);
}

/* Checks the list of files, after which their names are safe in a path and on a terminal. */
static bool admit_files(const struct archive_import *import, struct error *error)
{
    json_t *files = import->snapshot->files;
    if (json_object_size(files) > ARCHIVE_FILE_LIMIT)
        return failure(error, "it has more than %d files", ARCHIVE_FILE_LIMIT);
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at)) {
        if (!manifest_allows(json_object_iter_key(at)))
            return failure(error, "it lists a file that has no place in a snapshot");
    }
    return true;
}

bool archive_import_find_room(struct archive_import *import, struct error *error)
{
    json_t *files = import->snapshot->files;
    uint64_t needed = 0;
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at)) {
        uint64_t bytes = document_get_integer(json_object_iter_value(at), "bytes");
        if (!json_object_get(import->surveyed, json_object_iter_key(at)))
            needed += MIN(bytes, FILE_SIZE_LIMIT);
    }
    struct statvfs space;
    if (statvfs(import->snapshot->entry.path, &space) < 0)
        return failure_errno(error, "cannot measure the free space");
    uint64_t available = (uint64_t)space.f_bavail * space.f_frsize;
    available -= available / 10; /* running sandboxes need some too */
    if (needed > available)
        return failure(error, "it needs %s, and the state directory has %s free; make room",
                       units_format_size(needed).text, units_format_size(available).text);
    /* Indexes, and zeros where the exporter's filesystem had coarser holes. */
    import->budget = MIN(2 * needed + 256 * MEBIBYTE, available);
    return true;
}

/* With no `name`, it keeps the one in `manifest`. */
static bool begin(struct archive_import *import, struct snapshot *snapshot,
                  const struct runtime *runtime, const char *manifest, const char *name,
                  struct error *error)
{
    import->snapshot = snapshot;
    import->runtime = runtime;
    import->surveyed = json_object();
    if (!entry_stage(&snapshot->entry, runtime, error))
        return false;
    scoped_free char *path = entry_file(&snapshot->entry, FILE_MANIFEST);
    if (!files_replace(path, manifest, strlen(manifest), DURABILITY_PROCESS, error) ||
        !manifest_read(snapshot, error))
        return false;
    archive_drop_grants(&snapshot->specification);
    if (name) {
        free(snapshot->name);
        snapshot->name = text_copy(name);
    }
    /* An identifier of its own, so that it cannot pose as the parent of a local snapshot. */
    free(snapshot->identifier);
    snapshot->identifier = store_invent_identifier();
    text_list_clear(&snapshot->lineage);
    return admit_files(import, error) && manifest_check_name_free(runtime, snapshot->name, error);
}

bool archive_import_begin(struct archive_import *import, struct snapshot *snapshot,
                          const struct runtime *runtime, json_t *description, const char *name,
                          struct error *error)
{
    scoped_json json_t *manifest = json_pack("{ss ss}", "name", "unnamed", "id", "unknown");
    json_object_update_missing(manifest, description);
    scoped_free char *text = json_dumps(manifest, JSON_COMPACT);
    return begin(import, snapshot, runtime, text, name, error);
}

static bool declares(const struct archive_import *import, const char *name)
{
    return json_object_get(import->snapshot->files, name) != NULL;
}

static bool lacks_project(const struct archive_import *import)
{
    const struct specification *specification = &import->snapshot->specification;
    return specification->mode == WORKSPACE_COPY && !specification->pinned &&
           !specification->frozen;
}

static bool lacks_base(const struct archive_import *import)
{
    return import->snapshot->specification.pinned && !import->has_base;
}

/* `part` names the file, unless it is NULL: then the record does. */
static bool import_file(struct archive_import *import, struct wire_reader *record, const char *part,
                        struct error *error)
{
    const char *recorded = wire_get_text(record);
    const char *name = part ?: recorded;
    import->file_size = wire_get_u64(record);
    import->offset = 0;
    if (!wire_finished(record) || !declares(import, name) || import->file_size > FILE_SIZE_LIMIT)
        return failure(error, "it holds a file that has no place in a snapshot");
    scoped_free char *path = entry_file(&import->snapshot->entry, name);
    close_fd(&import->fd);
    import->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return (import->fd >= 0 && ftruncate(import->fd, (off_t)import->file_size) == 0) ||
           failure_errno(error, "cannot create its file %s", name);
}

/* The file is new, so a block of zeros can stay a hole. */
static bool write_sparsely(int fd, const uint8_t *bytes, size_t size, uint64_t offset,
                           struct error *error)
{
    static const uint8_t zeros[LAYER_BLOCK_SIZE];
    size_t unwritten = 0;
    for (size_t at = 0; at < size; at += sizeof zeros) {
        size_t length = MIN(size - at, sizeof zeros);
        if (memcmp(bytes + at, zeros, length) != 0)
            continue;
        if (!io_write_at(fd, bytes + unwritten, at - unwritten, offset + unwritten, error))
            return false;
        unwritten = at + length;
    }
    return io_write_at(fd, bytes + unwritten, size - unwritten, offset + unwritten, error);
}

static bool import_data(struct archive_import *import, struct wire_reader *record,
                        struct error *error)
{
    uint64_t offset = wire_get_u64(record);
    if (record->failed || record->size == 0 || import->fd < 0 || offset < import->offset ||
        offset > import->file_size || record->size > import->file_size - offset)
        return failure(error, "it holds data that is out of place");
    uint64_t cost = roundup(offset % LAYER_BLOCK_SIZE + record->size, LAYER_BLOCK_SIZE);
    if (cost > import->budget)
        return failure(error, "it holds far more data than it declares");
    import->budget -= cost;
    import->received += cost;
    import->offset = offset + record->size;
    return write_sparsely(import->fd, record->data, record->size, offset, error);
}

static bool import_project(struct archive_import *import, const struct frame *first,
                           struct decompressor *decompressor, struct error *error)
{
    char **identifier = &import->snapshot->specification.frozen;
    return frozen_import(&import->frozen, import->runtime, first, decompressor, identifier,
                         error) &&
           frozen_pin(import->runtime, *identifier, &import->snapshot->entry, error);
}

/* The records of one part, or with NULL those of all. */
static bool import_records(struct archive_import *import, struct decompressor *decompressor,
                           const char *part, struct error *error)
{
    bool may_hold_project = !part || text_equal(part, FILE_FROZEN);
    bool may_hold_base = !part || text_equal(part, FILE_BASE);
    bool imported = true;
    close_fd(&import->fd);
    for (struct frame record; imported && decompressor_get(decompressor, &record, error);) {
        if (record.type == ARCHIVE_END)
            return decompressor_finish(decompressor, error);
        if (record.type == ARCHIVE_FILE)
            imported = import_file(import, &record.payload, part, error);
        else if (record.type == ARCHIVE_DATA)
            imported = import_data(import, &record.payload, error);
        else if (record.type == TREE_DIRECTORY && may_hold_project && lacks_project(import))
            imported = import_project(import, &record, decompressor, error);
        else if (record.type == ARCHIVE_BASE && may_hold_base && lacks_base(import))
            imported = import->has_base =
                archive_base_import(&import->snapshot->entry, record.payload, decompressor, error);
        else
            return failure(error, "it holds a record of unknown type %u", record.type);
    }
    return false;
}

bool archive_import_part(struct archive_import *import, const char *name, int input,
                         struct error *error)
{
    scoped(decompressor_close) struct decompressor decompressor;
    decompressor_open(&decompressor, input);
    return import_records(import, &decompressor, name, error);
}

static bool share_project(struct archive_import *import, const struct snapshot *holder)
{
    const char *identifier = holder->specification.frozen;
    struct error unusable;
    if (!lacks_project(import) || !identifier ||
        !frozen_pin(import->runtime, identifier, &import->snapshot->entry, &unusable))
        return false;
    import->snapshot->specification.frozen = text_copy(identifier);
    return true;
}

static bool share_base(struct archive_import *import, const struct snapshot *holder)
{
    if (!lacks_base(import))
        return false;
    import->has_base = archive_base_share(&import->snapshot->entry, &holder->entry);
    return import->has_base;
}

bool archive_import_share(struct archive_import *import, const char *name,
                          const struct snapshot *holder, const char *held_name)
{
    if (text_equal(held_name, FILE_BASE))
        return text_equal(name, FILE_BASE) && share_base(import, holder);
    if (text_equal(held_name, FILE_FROZEN))
        return text_equal(name, FILE_FROZEN) && share_project(import, holder);
    const struct snapshot *snapshot = import->snapshot;
    scoped_free char *source = entry_file(&holder->entry, held_name);
    scoped_free char *path = entry_file(&snapshot->entry, name);
    if (!declares(import, name) || generation_is_layer(name) != generation_is_layer(held_name) ||
        link(source, path) < 0)
        return false;
    /* One of its own files is not to be read before check_claims. */
    if (holder == snapshot)
        return true;
    struct error damage;
    scoped_json json_t *found = file_sums_take(&snapshot->entry, name, NULL, &damage);
    if (!file_sums_equal(found, json_object_get(snapshot->files, name))) {
        unlink(path);
        return false;
    }
    import->received += document_get_integer(found, "bytes");
    json_object_set(import->surveyed, name, found);
    return true;
}

/* Before any checksum: holes cost an archive nothing to claim, and us hours to read. */
static bool check_claims(const struct archive_import *import, struct error *error)
{
    const struct snapshot *snapshot = import->snapshot;
    scoped_text_list struct text_list names = {0};
    if (!files_list(snapshot->entry.path, &names, error))
        return false;
    uint64_t claimed = 0;
    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        scoped_free char *path = entry_file(&snapshot->entry, name);
        scoped_layer struct layer layer = LAYER_CLOSED;
        struct stat status;
        if (!manifest_allows(name))
            continue;
        if (!generation_is_layer(name)) {
            claimed += stat(path, &status) == 0 ? status.st_size : 0;
            continue;
        }
        if (!layer_open(&layer, path, O_RDONLY, error))
            return false;
        if (!text_starts_with(name, KIND_MEMORY) &&
            layer.block_count != snapshot->specification.shape.disk / LAYER_BLOCK_SIZE)
            return failure(error, "its file %s is not the size of its disk", name);
        claimed += layer_data_size(&layer);
    }
    return claimed <= 16 * import->received + GIBIBYTE ||
           failure(error, "it claims far more data than it holds");
}

bool archive_import_finish(struct archive_import *import, struct error *error)
{
    struct snapshot *snapshot = import->snapshot;
    if (lacks_project(import))
        return failure(error, "it lacks its frozen project");
    if (lacks_base(import))
        return failure(error, "it lacks its pinned project");
    scoped_json json_t *declared = json_incref(snapshot->files);
    return check_claims(import, error) && manifest_survey(snapshot, import->surveyed, error) &&
           manifest_compare(declared, snapshot->files, error) &&
           manifest_publish(snapshot, import->runtime, error);
}

/* The manifest in the first record, valid until the next is read. */
static const char *read_start(struct decompressor *decompressor, struct error *error)
{
    struct frame record;
    if (!decompressor_get(decompressor, &record, error))
        return NULL;
    if (record.type != ARCHIVE_START ||
        !text_equal(wire_get_text(&record.payload), ARCHIVE_MAGIC)) {
        error_set(error, "it is not a Cordon snapshot");
        return NULL;
    }
    uint32_t version = wire_get_u32(&record.payload);
    if (version <= ARCHIVE_VERSION)
        return wire_get_text(&record.payload);
    error_set(error, "it is in format %u, which is newer than this Cordon; upgrade Cordon",
              version);
    return NULL;
}

bool snapshot_import(struct snapshot *snapshot, const struct runtime *runtime, int input,
                     const char *name, struct error *error)
{
    scoped(archive_import_close) struct archive_import import = ARCHIVE_IMPORT_CLOSED;
    scoped(decompressor_close) struct decompressor decompressor;
    decompressor_open(&decompressor, input);
    const char *manifest = read_start(&decompressor, error);
    return manifest && begin(&import, snapshot, runtime, manifest, name, error) &&
           archive_import_find_room(&import, error) &&
           import_records(&import, &decompressor, NULL, error) &&
           archive_import_finish(&import, error);
}
