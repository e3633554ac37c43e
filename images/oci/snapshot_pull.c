#include "images/oci/snapshot_pull.h"

#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "images/oci/downloads.h"
#include "vmm/base/document.h"
#include "vmm/base/units.h"
#include "vmm/host/saves/pulled_copies.h"

struct pull {
    const struct runtime *runtime;
    struct snapshot *snapshot;
    struct artifact *artifact;
    struct image_name name;
    struct registry *registry;
    json_t *document; /* the manifest or index that the reference names */
    struct archive_import import;
};

static void pull_clear(struct pull *pull)
{
    archive_import_close(&pull->import);
    json_decref(pull->document);
    registry_cleanup(&pull->registry);
    image_name_clear(&pull->name);
}

/* Takes from `holder` each part that we lack and it has. Only a digest can vouch for that. */
static void share_from(void *context, const struct snapshot *holder, const struct artifact *held)
{
    struct pull *pull = context;
    for (size_t ours = 0; ours < pull->artifact->count; ours++) {
        struct artifact_part *part = &pull->artifact->parts[ours];
        for (size_t theirs = 0; !part->placed && theirs < held->count; theirs++) {
            const struct artifact_part *other = &held->parts[theirs];
            part->placed = other != part && text_equal(other->blob.digest, part->blob.digest) &&
                           archive_import_share(&pull->import, part->name, holder, other->name);
        }
    }
}

static bool fetch_part(struct pull *pull, struct artifact_part *part, struct error *error)
{
    scoped_fd int fd = artifact_open_scratch(pull->runtime, error);
    struct statvfs space;
    if (fd < 0)
        return false;
    if (fstatvfs(fd, &space) < 0)
        return failure_errno(error, "cannot measure the free space");
    /* It takes room twice while it is unpacked. */
    if (part->blob.size / space.f_frsize > space.f_bavail / 2)
        return failure(error, "its %s would fill over half of the free space; make room",
                       units_format_size(part->blob.size).text);
    runtime_notify(pull->runtime, "fetching %s (%s)", part->name,
                   units_format_size(part->blob.size).text);
    struct fetch_file file = {.fd = fd};
    part->placed = part->transferred = true;
    return registry_download(pull->registry, &part->blob, &file, part->name, error) &&
           downloads_check(&part->blob, fd, error) &&
           (lseek(fd, 0, SEEK_SET) == 0 || failure_errno(error, "cannot read the download")) &&
           archive_import_part(&pull->import, part->name, fd, error);
}

static bool assemble(struct pull *pull, const char *name, struct error *error)
{
    struct artifact *artifact = pull->artifact;
    const struct recipe_source source = registry_source(pull->registry);
    scoped_json json_t *manifest = recipe_find_manifest(pull->document, &source, error);
    scoped_json json_t *description =
        manifest ? artifact_read_description(manifest, &source, error) : NULL;
    if (!description || !archive_import_begin(&pull->import, pull->snapshot, pull->runtime,
                                              description, name, error))
        return false;
    artifact_list_parts(artifact, pull->snapshot);
    if (!artifact_read_layers(artifact, manifest, error))
        return false;
    artifact_visit_recorded(pull->runtime, share_from, pull);
    if (!archive_import_find_room(&pull->import, error))
        return false;
    for (size_t index = 0; index < artifact->count; index++) {
        struct artifact_part *part = &artifact->parts[index];
        if (!part->placed && !fetch_part(pull, part, error))
            return failure_within(error, "%s", part->name);
        /* Two of its own files may be the same, as its blank disks are. */
        const struct artifact fetched = {.parts = part, .count = 1};
        share_from(pull, pull->snapshot, &fetched);
    }
    return artifact_record(artifact, pull->snapshot, error) &&
           archive_import_finish(&pull->import, error);
}

/* Opens the snapshot of that name, if it is the artifact that we want. */
static bool open_if_present(struct pull *pull, const char *name)
{
    scoped_snapshot struct snapshot present = SNAPSHOT_CLOSED;
    scoped_artifact struct artifact recorded = {0};
    struct error absent;
    if (!snapshot_open(&present, pull->runtime, name, &absent) ||
        !artifact_read_record(&recorded, &present) ||
        !text_equal(recorded.digest, pull->artifact->digest))
        return false;
    snapshot_close(pull->snapshot);
    *pull->snapshot = present;
    present = SNAPSHOT_CLOSED;
    free(recorded.reference);
    recorded.reference = take_pointer(&pull->artifact->reference);
    artifact_clear(pull->artifact);
    *pull->artifact = recorded;
    recorded = (struct artifact){0};
    return true;
}

static bool resolve(struct pull *pull, struct error *error)
{
    pull->document = registry_resolve(pull->registry, &pull->name, &pull->artifact->digest, error);
    return pull->document != NULL;
}

/* Learns the digest, for which only a tag needs the registry. */
static bool begin(struct pull *pull, const char *reference, struct error *error)
{
    pull->import = ARCHIVE_IMPORT_CLOSED;
    if (!artifact_name(pull->artifact, reference, &pull->name, error))
        return false;
    pull->registry = registry_create(pull->runtime, &pull->name, REGISTRY_PULL, error);
    pull->artifact->digest = pull->name.pinned ? text_copy(pull->name.version) : NULL;
    return (pull->registry && (pull->name.pinned || resolve(pull, error))) ||
           failure_within(error, "cannot pull %s", pull->artifact->reference);
}

static bool complete(struct pull *pull, const char *name, struct error *error)
{
    const struct entry *ours = &pull->snapshot->entry;
    /* Another pull may finish first. Once ours is on the shelf, its lock would block the look. */
    if (open_if_present(pull, name) ||
        ((pull->document || resolve(pull, error)) && assemble(pull, name, error)) ||
        ((!ours->path || ours->staged) && open_if_present(pull, name)))
        return snapshot_verify(pull->snapshot, VERIFY_CHANGED, error);
    return failure_within(error, "cannot pull %s", pull->artifact->reference);
}

static char *invent_name(const struct pull *pull)
{
    const char *slash = strrchr(pull->name.repository, '/');
    return text_format("%.40s-%.12s", slash ? slash + 1 : pull->name.repository,
                       strchr(pull->artifact->digest, ':') + 1);
}

bool snapshot_pull(struct snapshot *snapshot, const struct runtime *runtime, const char *reference,
                   const char *name, struct artifact *artifact, struct error *error)
{
    scoped(pull_clear) struct pull pull = {
        .runtime = runtime, .snapshot = snapshot, .artifact = artifact};
    if (!begin(&pull, reference, error))
        return false;
    scoped_free char *invented = invent_name(&pull);
    return complete(&pull, name ?: invented, error);
}

static char *use_last_copy(const struct pull *pull, const struct error *error)
{
    /* A refusal is an answer: the tag may have been withdrawn. */
    if (!pull->registry || !pull->registry->session.unavailable)
        return NULL;
    char *name = pulled_copy_newest(pull->runtime, &pull->name);
    if (name)
        runtime_notify(pull->runtime, "%s; meanwhile its last copy is used, %s", error->message,
                       name);
    return name;
}

char *snapshot_pull_current(const struct runtime *runtime, const char *reference,
                            struct error *error)
{
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    scoped_artifact struct artifact artifact = {0};
    scoped(pull_clear) struct pull pull = {
        .runtime = runtime, .snapshot = &snapshot, .artifact = &artifact};
    if (!begin(&pull, reference, error))
        return use_last_copy(&pull, error);
    scoped_free char *name = pulled_copy_name(&pull.name, artifact.digest);
    if (!complete(&pull, name, error))
        return use_last_copy(&pull, error);
    /* Its lock would keep the copies from being listed. */
    snapshot_close(&snapshot);
    pulled_copy_make_current(runtime, &pull.name, name);
    return take_pointer(&name);
}
