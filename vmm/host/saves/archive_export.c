/* Writing a snapshot as records. */
#include "vmm/host/saves/archive.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "vmm/base/document.h"
#include "vmm/base/io.h"
#include "vmm/host/saves/archive_base.h"
#include "vmm/host/saves/manifest.h"
#include "vmm/shared/layers/generation.h"
#include "vmm/shared/layers/layer.h"

enum {
    PIECE = 1 << 20
};

void archive_drop_grants(struct specification *specification)
{
    struct specification bare = {.shape = specification->shape,
                                 .mode = specification->mode,
                                 .branch_number = specification->branch_number};
    bare.pinned = specification->pinned && specification_has_branch(specification);
    specification->shape.image = NULL;
    bare.user = take_pointer(&specification->user);
    text_list_extend(&bare.rules.deny, &specification->rules.deny);
    text_list_extend(&bare.rules.protect, &specification->rules.protect);
    specification_clear(specification);
    *specification = bare;
}

static json_t *encode_without_grants(const struct snapshot *snapshot)
{
    scoped_specification struct specification bare = {0};
    specification_copy(&bare, &snapshot->specification);
    archive_drop_grants(&bare);
    json_t *manifest = manifest_encode(snapshot);
    specification_encode(&bare, manifest);
    /* So that what 0.1.0 pushed keeps its digest when it is pushed again. */
    if (!bare.pinned)
        json_object_del(manifest, "pinned");
    json_object_del(manifest, "reveal");
    return manifest;
}

json_t *archive_describe(const struct snapshot *snapshot)
{
    json_t *description = encode_without_grants(snapshot);
    json_object_del(description, "name");
    json_object_del(description, "id");
    json_object_del(description, "lineage");
    json_t *files = json_object_get(description, "files");
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at)) {
        json_object_del(json_object_iter_value(at), "inode");
        json_object_del(json_object_iter_value(at), "modified");
    }
    return description;
}

void archive_list_parts(const struct snapshot *snapshot, struct text_list *names)
{
    json_t *files = snapshot->files;
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at))
        text_list_add(names, json_object_iter_key(at));
    if (snapshot->specification.pinned)
        text_list_add(names, FILE_BASE);
    else if (snapshot->specification.mode == WORKSPACE_COPY)
        text_list_add(names, FILE_FROZEN);
    text_list_sort(names);
}

static bool put_range(struct compressor *compressor, int fd, uint64_t offset, uint64_t end,
                      struct error *error)
{
    scoped_writer struct wire_writer record = {0};
    for (size_t size; offset < end; offset += size) {
        size = MIN(end - offset, PIECE);
        record.size = 0;
        wire_put_u64(&record, offset);
        if (!io_read_at(fd, wire_extend(&record, size), size, offset, error) ||
            !compressor_put(compressor, ARCHIVE_DATA, record.data, record.size, false, error))
            return false;
    }
    return true;
}

/*
 * By its index, and not by its holes, which differ between filesystems. That also leaves out the
 * blocks that the guest has discarded, and the map, which means nothing once the layer is sealed.
 */
static bool put_layer(struct compressor *compressor, const char *path, uint64_t size,
                      struct error *error)
{
    scoped_layer struct layer layer = LAYER_CLOSED;
    if (!layer_open(&layer, path, O_RDONLY, error) ||
        !put_range(compressor, layer.fd, 0, LAYER_BLOCK_SIZE, error))
        return false;
    for (size_t index = 0; index < layer.extents.count; index++) {
        const struct extent *extent = &layer.extents.items[index];
        if (extent->state == BLOCK_DATA &&
            !put_range(compressor, layer.fd, layer_block_offset(extent->first),
                       layer_block_offset(extent->first + extent->count), error))
            return false;
    }
    uint64_t index = layer_map_offset(layer.block_count) + layer_map_size(layer.block_count);
    /* No index is this long, but an imported file may go on for terabytes. */
    return put_range(compressor, layer.fd, index, MIN(size, index + 16 * layer.block_count), error);
}

static bool put_part(struct compressor *compressor, const struct snapshot *snapshot,
                     const struct runtime *runtime, const char *name, bool named,
                     struct error *error)
{
    if (text_equal(name, FILE_BASE))
        return archive_base_export(&snapshot->entry, compressor, error);
    if (text_equal(name, FILE_FROZEN))
        return frozen_export(runtime, snapshot->specification.frozen, compressor, error);
    scoped_free char *path = entry_file(&snapshot->entry, name);
    scoped_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return failure_errno(error, "cannot open %s", path);
    scoped_writer struct wire_writer record = {0};
    wire_put_text(&record, named ? name : "");
    wire_put_u64(&record, status.st_size);
    return compressor_put(compressor, ARCHIVE_FILE, record.data, record.size, false, error) &&
           (generation_is_layer(name) ? put_layer(compressor, path, status.st_size, error)
                                      : put_range(compressor, fd, 0, status.st_size, error));
}

bool archive_write_part(const struct snapshot *snapshot, const struct runtime *runtime,
                        const char *name, int output, struct error *error)
{
    scoped(compressor_close) struct compressor compressor;
    compressor_open(&compressor, output);
    return put_part(&compressor, snapshot, runtime, name, false, error) &&
           compressor_put(&compressor, ARCHIVE_END, NULL, 0, true, error);
}

static bool put_start(struct compressor *compressor, const struct snapshot *snapshot,
                      struct error *error)
{
    scoped_json json_t *manifest = encode_without_grants(snapshot);
    scoped_free char *text = json_dumps(manifest, JSON_COMPACT);
    scoped_writer struct wire_writer record = {0};
    wire_put_text(&record, ARCHIVE_MAGIC);
    wire_put_u32(&record,
                 snapshot->specification.pinned ? ARCHIVE_VERSION : ARCHIVE_VERSION_WITHOUT_BASE);
    wire_put_text(&record, text);
    return compressor_put(compressor, ARCHIVE_START, record.data, record.size, false, error);
}

bool snapshot_export(const struct snapshot *snapshot, const struct runtime *runtime, int output,
                     struct error *error)
{
    scoped(compressor_close) struct compressor compressor;
    compressor_open(&compressor, output);
    if (!snapshot_verify(snapshot, VERIFY_ALL, error) || !put_start(&compressor, snapshot, error))
        return false;
    scoped_text_list struct text_list names = {0};
    archive_list_parts(snapshot, &names);
    for (size_t index = 0; index < names.count; index++) {
        if (!put_part(&compressor, snapshot, runtime, names.items[index], true, error))
            return false;
    }
    return compressor_put(&compressor, ARCHIVE_END, NULL, 0, true, error);
}

/* The manifest leaves the variables and shares out, but the guest has seen them. */
void snapshot_warn_of_exposure(const struct snapshot *snapshot, const struct runtime *runtime,
                               const char *audience)
{
    const struct specification *specification = &snapshot->specification;
    bool variables = specification->environment.count > 0;
    bool shares = specification->mode != WORKSPACE_NONE || specification->mount_count > 0;
    if (variables || shares)
        runtime_notify(runtime, "the guest's memory may hold %s%s%s; whoever %s can read it",
                       variables ? "the variables that it was given" : "",
                       variables && shares ? " and " : "",
                       shares ? "the shared files that it read" : "", audience);
    if (specification->pinned)
        runtime_notify(runtime,
                       "the snapshot holds the project's files and git history, and reveals its "
                       "path on this host; whoever %s can read them",
                       audience);
}
