/* Making a snapshot of what cordon-unpack-snapshot reports and writes, none of which is trusted. */
#include "vmm/host/saves/archive.h"

#include <fcntl.h>
#include <poll.h>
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
#include "vmm/host/store/unpacker.h"
#include "vmm/shared/layers/generation.h"
#include "vmm/shared/layers/layer.h"
#include "vmm/shared/protocol/tree.h"

void archive_import_close(struct archive_import *import)
{
    entry_release(&import->frozen);
    json_decref(import->surveyed);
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
            needed += MIN(bytes, ARCHIVE_FILE_SIZE_LIMIT);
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

/* One run of the unpacker. Its directory is apart, as the snapshot's has links to others' files. */
struct delivery {
    struct entry directory;
    struct unpacker unpacker;
    int channel;
    struct wire_writer buffer;

    const char *part; /* NULL for a whole archive */
    uint64_t base_budget;
    struct wire_writer base; /* its report of one, if any */
};

#define DELIVERY_OF(name)                                                                          \
    ((struct delivery){.directory = ENTRY_EMPTY, .channel = -1, .part = (name)})

static void delivery_close(struct delivery *delivery)
{
    close_fd(&delivery->channel);
    unpacker_abandon(&delivery->unpacker);
    entry_release(&delivery->directory);
    wire_writer_clear(&delivery->buffer);
    wire_writer_clear(&delivery->base);
}

static bool delivery_start(struct delivery *delivery, const struct runtime *runtime, int input,
                           struct error *error)
{
    scoped_fd int theirs = -1;
    if (!entry_stage(&delivery->directory, runtime, error) ||
        !unpacker_connect(&delivery->channel, &theirs, error))
        return false;
    scoped_free char *directory = realpath(delivery->directory.path, NULL);
    const char *const command[] = {"cordon-unpack-snapshot", directory,
                                   delivery->part ? "part" : "whole", NULL};
    return directory ? unpacker_start(&delivery->unpacker, runtime, command, input, theirs, error)
                     : failure_errno(error, "cannot find %s", delivery->directory.path);
}

static bool receive(struct delivery *delivery, struct frame *frame, struct error *error)
{
    return frame_receive(delivery->channel, -1, &delivery->buffer, frame, error) ||
           unpacker_explain(&delivery->unpacker, error);
}

static bool covers(const struct delivery *delivery, const char *part)
{
    return !delivery->part || text_equal(delivery->part, part);
}

static bool send_plan(const struct archive_import *import, struct delivery *delivery,
                      struct error *error)
{
    struct statvfs space;
    if (statvfs(delivery->directory.path, &space) < 0)
        return failure_errno(error, "cannot measure the free space");
    /* An archive does not declare the trees' size, so they may use half of what is free. */
    delivery->base_budget = (uint64_t)space.f_bavail * space.f_frsize / 2;
    scoped_text_list struct text_list names = {0};
    json_t *files = import->snapshot->files;
    for (void *at = json_object_iter(files); at; at = json_object_iter_next(files, at))
        text_list_add(&names, json_object_iter_key(at));
    scoped_writer struct wire_writer plan = {0};
    wire_put_u64(&plan, import->budget);
    wire_put_u64(&plan, delivery->base_budget);
    wire_put_u8(&plan, covers(delivery, FILE_BASE) && lacks_base(import));
    wire_put_u8(&plan, covers(delivery, FILE_FROZEN) && lacks_project(import));
    wire_put_text(&plan, delivery->part);
    wire_put_text_list(&plan, &names);
    return frame_send(delivery->channel, ARCHIVE_PLAN, &plan, error) ||
           unpacker_explain(&delivery->unpacker, error);
}

static bool import_project(struct archive_import *import, struct delivery *delivery,
                           const struct frame *first, struct error *error)
{
    char **identifier = &import->snapshot->specification.frozen;
    if (frozen_import(&import->frozen, import->runtime, first, delivery->channel, identifier,
                      error))
        return frozen_pin(import->runtime, *identifier, &import->snapshot->entry, error);
    /* The receiver of the tree has a stream of its own, which may be the one that closed. */
    return io_wait(delivery->channel, POLLRDHUP, 0) && unpacker_explain(&delivery->unpacker, error);
}

static bool await_end(struct archive_import *import, struct delivery *delivery, struct error *error)
{
    for (struct frame frame; receive(delivery, &frame, error);) {
        if (frame.type == ARCHIVE_END) {
            uint64_t claimed = wire_get_u64(&frame.payload);
            uint64_t used = MIN(claimed, import->budget);
            import->budget -= used;
            import->received += used;
            return unpacker_finish(&delivery->unpacker, error);
        }
        if (frame.type == ARCHIVE_BASE && covers(delivery, FILE_BASE) && lacks_base(import) &&
            delivery->base.size == 0)
            wire_put_raw(&delivery->base, frame.payload.data, frame.payload.size);
        else if (frame.type != TREE_DIRECTORY || !covers(delivery, FILE_FROZEN) ||
                 !lacks_project(import))
            return failure(error, "its unpacker has sent a record that is out of place");
        else if (!import_project(import, delivery, &frame, error))
            return false;
    }
    return false;
}

/* Before any is opened. The unpacker has ended, so they stay as they are found. */
static bool check_files(const struct archive_import *import, const struct delivery *delivery,
                        const struct text_list *names, struct error *error)
{
    for (size_t index = 0; index < names->count; index++) {
        const char *name = names->items[index];
        struct stat status;
        bool expected = pack_name_parse(name, &(uint64_t){0})
                            ? delivery->base.size > 0
                            : declares(import, name) && covers(delivery, name);
        if (!expected ||
            fstatat(delivery->directory.lock, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            !S_ISREG(status.st_mode) || (status.st_mode & ALLPERMS & ~0600))
            return failure(error, "it holds a file that has no place in a snapshot");
    }
    return true;
}

static bool take_delivery(struct archive_import *import, struct delivery *delivery,
                          struct error *error)
{
    const struct entry *directory = &delivery->directory;
    scoped_text_list struct text_list names = {0};
    if (!send_plan(import, delivery, error) || !await_end(import, delivery, error) ||
        !files_list(directory->path, &names, error) ||
        !check_files(import, delivery, &names, error))
        return false;
    if (delivery->base.size > 0) {
        const struct wire_reader report = wire_reader_of(delivery->base.data, delivery->base.size);
        if (!archive_base_admit(directory->path, report, delivery->base_budget, error))
            return false;
        import->has_base = true;
        text_list_add(&names, FILE_BASE);
    }
    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        if (linkat(directory->lock, name, import->snapshot->entry.lock, name, 0) < 0)
            return failure_errno(error, "cannot create its file %s", name);
    }
    return true;
}

bool archive_import_part(struct archive_import *import, const char *name, int input,
                         struct error *error)
{
    scoped(delivery_close) struct delivery delivery = DELIVERY_OF(name);
    return delivery_start(&delivery, import->runtime, input, error) &&
           take_delivery(import, &delivery, error);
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

bool snapshot_import(struct snapshot *snapshot, const struct runtime *runtime, int input,
                     const char *name, struct error *error)
{
    scoped(archive_import_close) struct archive_import import = ARCHIVE_IMPORT_CLOSED;
    scoped(delivery_close) struct delivery delivery = DELIVERY_OF(NULL);
    struct frame start;
    return delivery_start(&delivery, runtime, input, error) && receive(&delivery, &start, error) &&
           begin(&import, snapshot, runtime, wire_get_text(&start.payload), name, error) &&
           archive_import_find_room(&import, error) && take_delivery(&import, &delivery, error) &&
           archive_import_finish(&import, error);
}
