#include "images/oci/snapshot_push.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "images/oci/documents/digest.h"
#include "vmm/base/document.h"
#include "vmm/base/io.h"
#include "vmm/base/units.h"
#include "vmm/host/saves/pulled_copies.h"

struct push {
    const struct snapshot *snapshot;
    const struct runtime *runtime;
    const struct image_name *name;
    struct registry *registry;
    struct artifact *artifact;
    /* For each part, another repository of this registry that has had it, or NULL. */
    char *neighbours[ARCHIVE_FILE_LIMIT + 1];
};

static void push_clear(struct push *push)
{
    registry_cleanup(&push->registry);
    for (size_t index = 0; index < ARRAY_LENGTH(push->neighbours); index++)
        free(push->neighbours[index]);
}

/* Parts never change, and even a whole project has one file that stands for it. 0 if it is missing.
 */
static ino_t identify(const struct snapshot *snapshot, const char *name)
{
    scoped_free char *path = entry_file(&snapshot->entry, name);
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

/* Learns the blobs of the parts that `other` shares. What this registry has had is preferred. */
static void learn_from(void *context, const struct snapshot *other, const struct artifact *recorded)
{
    struct push *push = context;
    scoped_image_name struct image_name name = {0};
    struct error damage;
    if (!image_name_parse(recorded->reference, &name, &damage))
        return;
    bool nearby = text_equal(name.registry, push->name->registry);
    for (size_t theirs = 0; theirs < recorded->count; theirs++) {
        const struct artifact_part *known = &recorded->parts[theirs];
        ino_t identity = identify(other, known->name);
        for (size_t ours = 0; identity && ours < push->artifact->count; ours++) {
            struct artifact_part *part = &push->artifact->parts[ours];
            if ((part->blob.digest && !nearby) || identify(push->snapshot, part->name) != identity)
                continue;
            free(part->blob.digest);
            part->blob = (struct blob){text_copy(known->blob.digest), known->blob.size};
            if (nearby && !text_equal(name.repository, push->name->repository)) {
                free(push->neighbours[ours]);
                push->neighbours[ours] = text_copy(name.repository);
            }
        }
    }
}

/* Replaces `blob` with that of the whole file. */
static bool measure(int fd, struct blob *blob, struct error *error)
{
    free(blob->digest);
    blob->size = lseek(fd, 0, SEEK_END);
    blob->digest = digest_of_slice(NULL, (struct slice){fd, 0, blob->size}, error);
    return blob->digest != NULL;
}

static bool push_part(struct push *push, size_t index, struct error *error)
{
    struct artifact_part *part = &push->artifact->parts[index];
    const char *neighbour = push->neighbours[index];
    if (part->blob.digest && !registry_has(push->registry, &part->blob, &part->placed, error))
        return false;
    if (part->placed || (neighbour && registry_mount(push->registry, &part->blob, neighbour)))
        return true;
    scoped_fd int fd = artifact_open_scratch(push->runtime, error);
    if (fd < 0 || !archive_write_part(push->snapshot, push->runtime, part->name, fd, error) ||
        !measure(fd, &part->blob, error) ||
        !registry_has(push->registry, &part->blob, &part->placed, error))
        return false;
    if (part->placed)
        return true;
    runtime_notify(push->runtime, "sending %s (%s)", part->name,
                   units_format_size(part->blob.size).text);
    part->transferred = true;
    return registry_upload(push->registry, &part->blob, fd, part->name, error);
}

/* Returns a file that holds it. Keys are sorted, so that equal documents are equal blobs. */
static int write_document(const struct push *push, json_t *document, struct blob *blob,
                          struct error *error)
{
    scoped_free char *text = json_dumps(document, JSON_COMPACT | JSON_SORT_KEYS);
    scoped_fd int fd = artifact_open_scratch(push->runtime, error);
    return fd >= 0 && io_write(fd, text, strlen(text), error) && measure(fd, blob, error)
               ? take_fd(&fd)
               : -1;
}

static bool push_description(const struct push *push, struct blob *blob, struct error *error)
{
    scoped_json json_t *description = archive_describe(push->snapshot);
    scoped_fd int fd = write_document(push, description, blob, error);
    bool present;
    return fd >= 0 && registry_has(push->registry, blob, &present, error) &&
           (present || registry_upload(push->registry, blob, fd, NULL, error));
}

static bool push_manifest(const struct push *push, const struct blob *configuration,
                          struct error *error)
{
    scoped_json json_t *manifest = artifact_encode_manifest(push->artifact, configuration);
    struct blob blob = {0};
    scoped_fd int fd = write_document(push, manifest, &blob, error);
    push->artifact->digest = blob.digest;
    return fd >= 0 && registry_put_manifest(push->registry, push->name->version,
                                            (struct slice){fd, 0, blob.size}, error);
}

static void blob_clear(struct blob *blob)
{
    free(blob->digest);
}

static bool push_all(struct push *push, struct error *error)
{
    if (push->name->pinned)
        return failure(error, "a digest follows from the contents; give a tag instead");
    artifact_list_parts(push->artifact, push->snapshot);
    if (push->artifact->count > ARRAY_LENGTH(push->neighbours))
        return failure(error, "it has more than %d files", ARCHIVE_FILE_LIMIT);
    push->registry = registry_create(push->runtime, push->name, REGISTRY_PUSH, error);
    scoped(blob_clear) struct blob configuration = {0};
    /* The smallest goes first, so that a wrong name or login is found before the long work. */
    if (!push->registry || !push_description(push, &configuration, error) ||
        !snapshot_verify(push->snapshot, VERIFY_ALL, error))
        return false;
    scoped_free char *audience = text_format("can pull %s", push->artifact->reference);
    snapshot_warn_of_exposure(push->snapshot, push->runtime, audience);
    artifact_visit_recorded(push->runtime, learn_from, push);
    for (size_t index = 0; index < push->artifact->count; index++) {
        if (!push_part(push, index, error))
            return failure_within(error, "%s", push->artifact->parts[index].name);
    }
    /* A pool's copy is known by the record that it has. */
    return push_manifest(push, &configuration, error) &&
           (pulled_copy_recognize(push->snapshot) ||
            artifact_record(push->artifact, push->snapshot, error));
}

bool snapshot_push(const struct snapshot *snapshot, const struct runtime *runtime,
                   const char *reference, struct artifact *artifact, struct error *error)
{
    scoped_image_name struct image_name name = {0};
    scoped(push_clear) struct push push = {
        .snapshot = snapshot, .runtime = runtime, .name = &name, .artifact = artifact};
    return artifact_name(artifact, reference, &name, error) &&
           (push_all(&push, error) ||
            failure_within(error, "cannot push %s to %s", snapshot->name, artifact->reference));
}
