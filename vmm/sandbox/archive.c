/* A snapshot as one file. See docs/formats.md. */
#include "vmm/sandbox/snapshots.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "vmm/base/io.h"
#include "vmm/base/units.h"
#include "vmm/guest/tree.h"
#include "vmm/sandbox/compression.h"
#include "vmm/sandbox/document.h"
#include "vmm/sandbox/frozen.h"
#include "vmm/sandbox/manifest.h"
#include "vmm/snapshot/generation.h"
#include "vmm/snapshot/layer.h"

#define MAGIC "CORDONEX"
enum {
    VERSION = 1,
    PIECE = 1 << 20,
    FILE_LIMIT = 128
};
enum {
    RECORD_START = 1,
    RECORD_FILE,
    RECORD_DATA,
    RECORD_END
};
#define FILE_SIZE_LIMIT (2048 * GIBIBYTE)

/* Whatever named a directory, a host or a secret where it was made. Restrictions stay. */
static void drop_grants(struct specification *specification)
{
    struct specification bare = {.shape = specification->shape,
                                 .mode = specification->mode,
                                 .branch_number = specification->branch_number};
    specification->shape.image = NULL;
    bare.user = take_pointer(&specification->user);
    text_list_extend(&bare.rules.deny, &specification->rules.deny);
    text_list_extend(&bare.rules.protect, &specification->rules.protect);
    specification_clear(specification);
    *specification = bare;
}

static bool put_file_record(struct compressor *compressor, const char *name, uint64_t size,
                            struct error *error)
{
    scoped_writer struct wire_writer record = {0};
    wire_put_text(&record, name);
    wire_put_u64(&record, size);
    return compressor_put(compressor, RECORD_FILE, record.data, record.size, false, error);
}

static bool export_file(struct compressor *compressor, const struct entry *entry, const char *name,
                        struct error *error)
{
    scoped_free char *path = entry_file(entry, name);
    scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return failure_errno(error, "cannot open %s", path);
    if (!put_file_record(compressor, name, status.st_size, error))
        return false;
    scoped_writer struct wire_writer record = {0};
    for (off_t offset = 0; (offset = lseek(fd, offset, SEEK_DATA)) >= 0;) {
        size_t size = MIN(lseek(fd, offset, SEEK_HOLE) - offset, PIECE);
        record.size = 0;
        wire_put_u64(&record, offset);
        if (!io_read_at(fd, wire_extend(&record, size), size, offset, error) ||
            !compressor_put(compressor, RECORD_DATA, record.data, record.size, false, error))
            return false;
        offset += (off_t)size;
    }
    return errno == ENXIO || failure_errno(error, "cannot read %s", path);
}

static bool export_start(struct compressor *compressor, const struct snapshot *snapshot,
                         struct error *error)
{
    scoped_specification struct specification bare = {0};
    specification_copy(&bare, &snapshot->specification);
    drop_grants(&bare);
    scoped_json json_t *manifest = manifest_encode(snapshot);
    specification_encode(&bare, manifest);
    scoped_free char *text = json_dumps(manifest, JSON_COMPACT);
    scoped_writer struct wire_writer record = {0};
    wire_put_text(&record, MAGIC);
    wire_put_u32(&record, VERSION);
    wire_put_text(&record, text);
    return compressor_put(compressor, RECORD_START, record.data, record.size, false, error);
}

bool snapshot_export(const struct snapshot *snapshot, const struct runtime *runtime, int output,
                     struct error *error)
{
    scoped(compressor_close) struct compressor compressor;
    compressor_open(&compressor, output);
    if (!snapshot_verify(snapshot, VERIFY_ALL, error) ||
        !export_start(&compressor, snapshot, error))
        return false;
    json_t *files = snapshot->files;
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at)) {
        if (!export_file(&compressor, &snapshot->entry, json_object_iter_key(at), error))
            return false;
    }
    if (snapshot->specification.frozen &&
        !frozen_export(runtime, snapshot->specification.frozen, &compressor, error))
        return false;
    return compressor_put(&compressor, RECORD_END, NULL, 0, true, error);
}

struct import {
    struct snapshot *snapshot;
    struct decompressor decompressor;
    struct entry frozen;
    int fd; /* of the file being written */
    uint64_t file_size;
    uint64_t offset; /* data only moves forward */
    uint64_t written;
    uint64_t budget; /* of bytes, so that a small archive cannot fill the disk */
};

static void import_close(struct import *import)
{
    decompressor_close(&import->decompressor);
    entry_release(&import->frozen);
    close_fd(&import->fd);
}

static bool set_budget(struct import *import, struct error *error)
{
    json_t *files = import->snapshot->files;
    if (json_object_size(files) > FILE_LIMIT)
        return failure(error, "it has more than %d files", FILE_LIMIT);
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at)) {
        uint64_t bytes = document_get_integer(json_object_iter_value(at), "bytes");
        import->budget += MIN(bytes, FILE_SIZE_LIMIT);
    }
    struct statvfs space;
    if (statvfs(import->snapshot->entry.path, &space) < 0)
        return failure_errno(error, "cannot measure the free space");
    uint64_t available = (uint64_t)space.f_bavail * space.f_frsize;
    available -= available / 10; /* running sandboxes need some too */
    if (import->budget > available)
        return failure(error, "it needs %s, and the state directory has %s free; make room",
                       units_format_size(import->budget).text, units_format_size(available).text);
    /* Indexes, and zeros where the exporter's filesystem had coarser holes. */
    import->budget = MIN(2 * import->budget + 256 * MEBIBYTE, available);
    return true;
}

static bool import_start(struct import *import, struct error *error)
{
    struct frame record;
    if (!decompressor_get(&import->decompressor, &record, error))
        return false;
    if (record.type != RECORD_START || !text_equal(wire_get_text(&record.payload), MAGIC))
        return failure(error, "it is not a Cordon snapshot");
    uint32_t version = wire_get_u32(&record.payload);
    if (version > VERSION)
        return failure(error, "it is in format %u, which is newer than this Cordon; upgrade Cordon",
                       version);
    const char *manifest = wire_get_text(&record.payload);
    scoped_free char *path = entry_file(&import->snapshot->entry, FILE_MANIFEST);
    if (!files_replace(path, manifest, strlen(manifest), DURABILITY_PROCESS, error) ||
        !manifest_read(import->snapshot, error))
        return false;
    drop_grants(&import->snapshot->specification);
    return set_budget(import, error);
}

static bool import_file(struct import *import, struct wire_reader *record, struct error *error)
{
    const char *name = wire_get_text(record);
    import->file_size = wire_get_u64(record);
    import->offset = 0;
    if (!wire_finished(record) || !manifest_allows(name) || import->file_size > FILE_SIZE_LIMIT ||
        !json_object_get(import->snapshot->files, name))
        return failure(error, "it holds a file that has no place in a snapshot");
    scoped_free char *path = entry_file(&import->snapshot->entry, name);
    close_fd(&import->fd);
    import->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return (import->fd >= 0 && ftruncate(import->fd, (off_t)import->file_size) == 0) ||
           failure_errno(error, "cannot create its file %s", name);
}

static bool import_data(struct import *import, struct wire_reader *record, struct error *error)
{
    enum {
        BLOCK = 4096
    };
    uint64_t offset = wire_get_u64(record);
    if (record->failed || record->size == 0 || import->fd < 0 || offset < import->offset ||
        offset > import->file_size || record->size > import->file_size - offset)
        return failure(error, "it holds data that is out of place");
    uint64_t cost = roundup(offset % BLOCK + record->size, BLOCK);
    if (cost > import->budget)
        return failure(error, "it holds far more data than it declares");
    import->budget -= cost;
    import->written += cost;
    import->offset = offset + record->size;
    return io_write_at(import->fd, record->data, record->size, offset, error);
}

static bool import_records(struct import *import, const struct runtime *runtime,
                           struct error *error)
{
    struct specification *specification = &import->snapshot->specification;
    for (struct frame record; decompressor_get(&import->decompressor, &record, error);) {
        if (record.type == RECORD_END && specification->mode == WORKSPACE_COPY &&
            !specification->frozen)
            return failure(error, "it lacks its frozen project");
        if (record.type == RECORD_END)
            return decompressor_finish(&import->decompressor, error);
        if (record.type == TREE_DIRECTORY && specification->mode == WORKSPACE_COPY &&
            !specification->frozen) {
            if (!frozen_import(&import->frozen, runtime, &record, &import->decompressor,
                               &specification->frozen, error) ||
                !frozen_pin(runtime, specification->frozen, &import->snapshot->entry, error))
                return false;
            continue;
        }
        if (record.type != RECORD_FILE && record.type != RECORD_DATA)
            return failure(error, "it holds a record of unknown type %u", record.type);
        if (!(record.type == RECORD_FILE ? import_file : import_data)(import, &record.payload,
                                                                      error))
            return false;
    }
    return false;
}

/* Before any checksum: holes cost an archive nothing to claim, and us hours to read. */
static bool check_claims(const struct import *import, struct error *error)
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
    return claimed <= 16 * import->written + GIBIBYTE ||
           failure(error, "it claims far more data than it holds");
}

bool snapshot_import(struct snapshot *snapshot, const struct runtime *runtime, int input,
                     const char *name, struct error *error)
{
    scoped(import_close) struct import import = {
        .snapshot = snapshot, .frozen = ENTRY_EMPTY, .fd = -1};
    decompressor_open(&import.decompressor, input);
    if (!entry_stage(&snapshot->entry, runtime, error) || !import_start(&import, error))
        return false;
    if (name) {
        free(snapshot->name);
        snapshot->name = text_copy(name);
    }
    /* An identifier of its own, so that it cannot pose as the parent of a local snapshot. */
    free(snapshot->identifier);
    snapshot->identifier = store_invent_identifier();
    text_list_clear(&snapshot->lineage);
    scoped_json json_t *declared = json_incref(snapshot->files);
    return manifest_check_name_free(runtime, snapshot->name, error) &&
           import_records(&import, runtime, error) && check_claims(&import, error) &&
           manifest_survey(snapshot, NULL, error) &&
           manifest_compare(declared, snapshot->files, error) &&
           manifest_publish(snapshot, runtime, error);
}
