#include "vmm/host/saves/snapshots.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>

#include "vmm/base/document.h"
#include "vmm/host/branch/branch.h"
#include "vmm/host/guest/stall.h"
#include "vmm/host/launch/launching.h"
#include "vmm/host/launch/saved_files.h"
#include "vmm/host/launch/unflushed.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/host/sandbox/record.h"
#include "vmm/host/saves/compacting.h"
#include "vmm/host/saves/manifest.h"
#include "vmm/host/saves/saving.h"
#include "vmm/host/store/image_name.h"
#include "vmm/shared/layers/generation.h"

enum {
    LINEAGE_LIMIT = 64
};

void snapshot_close(struct snapshot *snapshot)
{
    entry_release(&snapshot->entry);
    free(snapshot->name);
    free(snapshot->identifier);
    free(snapshot->sandbox);
    free(snapshot->previous);
    text_list_clear(&snapshot->lineage);
    specification_clear(&snapshot->specification);
    json_decref(snapshot->files);
    *snapshot = SNAPSHOT_CLOSED;
}

static bool lock_named(struct entry *entry, const struct runtime *runtime, const char *name,
                       int operation, struct error *error)
{
    if (!store_check_name(name, error))
        return false;
    if (store_lock(entry, runtime, SHELF_SNAPSHOTS, name, operation, error))
        return true;
    return error->code == ENOENT &&
           refusal(error, ENOENT,
                   "there is no snapshot named '%s'; `cordon snapshot ls` lists them", name);
}

bool snapshot_open(struct snapshot *snapshot, const struct runtime *runtime, const char *name,
                   struct error *error)
{
    return lock_named(&snapshot->entry, runtime, name, LOCK_SH, error) &&
           manifest_read(snapshot, error);
}

bool snapshot_remove(const struct runtime *runtime, const char *name, struct error *error)
{
    scoped_entry struct entry entry = ENTRY_EMPTY;
    return lock_named(&entry, runtime, name, LOCK_EX, error) &&
           entry_withdraw(&entry, runtime, error);
}

static void inherit_history(struct sandbox *sandbox, const struct snapshot *snapshot)
{
    const struct text_list *lineage = &snapshot->lineage;
    text_list_clear(&sandbox->lineage);
    for (size_t index = 0; index < lineage->count; index++) {
        if (lineage->count - index < LINEAGE_LIMIT)
            text_list_add(&sandbox->lineage, lineage->items[index]);
    }
    if (snapshot->identifier)
        text_list_add(&sandbox->lineage, snapshot->identifier);
    text_replace(&sandbox->snapshot, snapshot->identifier ? snapshot->name : snapshot->previous);
}

void snapshot_adopt(const struct snapshot *snapshot, struct sandbox *sandbox)
{
    free(sandbox->specification.shape.image);
    sandbox->specification.shape = snapshot->specification.shape;
    sandbox->specification.shape.image = text_copy(snapshot->specification.shape.image);
    text_replace(&sandbox->specification.frozen, snapshot->specification.frozen);
    sandbox->specification.pinned = snapshot->specification.pinned;
    sandbox->specification.branch_number = snapshot->specification.branch_number;
    sandbox->is_saved_whole = snapshot->is_flushed;
    /* Its own checkpoints all come after its fork, but a snapshot may be anybody's. */
    if (snapshot->identifier)
        sandbox->forked_at = 0;
    inherit_history(sandbox, snapshot);
}

bool snapshot_start_frozen(struct sandbox *helper, const struct snapshot *checkpoint,
                           const struct sandbox *sandbox, struct error *error)
{
    branch_model_helper(helper, sandbox);
    snapshot_adopt(checkpoint, helper);
    /* Its commands run for an instant before they are frozen, and must not reach the host. */
    if (!specification_has_branch(&helper->specification)) {
        helper->specification.mode = WORKSPACE_NONE;
        free_pointer(&helper->specification.workspace);
    }
    return launching_check(helper, &helper->accelerator, error) &&
           entry_stage(&helper->entry, helper->runtime, error) &&
           entry_link_machine(&helper->entry, checkpoint->entry.path, error) &&
           launching_start(helper, LAUNCHING_RESTORE, INIT_ARRIVES_FROZEN, error);
}

bool snapshot_flush_checkpoint(const struct entry *target, const struct snapshot *checkpoint,
                               const struct sandbox *sandbox, bool *is_flushed, struct error *error)
{
    scoped_sandbox struct sandbox helper = SANDBOX_CLOSED;
    scoped_text_list struct text_list names = {0};
    uint32_t saved = 0;
    *is_flushed = snapshot_start_frozen(&helper, checkpoint, sandbox, error) &&
                  saving_flush_disks(&helper, error);
    if (helper.entry.path)
        instance_stop(&helper);
    if (!*is_flushed && stall_is_cause(error))
        return false;
    if (!*is_flushed) {
        runtime_notify(sandbox->runtime,
                       "a boot from %s%s may lack its last seconds of writes, which could not be "
                       "flushed: %s",
                       sandbox->name, checkpoint->name, error->message);
        return true;
    }
    /* The target may have merged the earlier layers. */
    return files_list(helper.entry.path, &names, error) &&
           generation_newest(&names, KIND_MACHINE, &saved) &&
           saved_files_drop(&helper.entry, NULL, 0, saved, error) &&
           saved_files_recover_disks(&helper, error) &&
           entry_link_disks(target, helper.entry.path, error);
}

static char *invent_name(const struct sandbox *sandbox)
{
    struct error taken;
    for (unsigned number = 1;; number++) {
        scoped_free char *name = text_format("%.50s.%u", sandbox->name, number);
        if (manifest_check_name_free(sandbox->runtime, name, &taken))
            return take_pointer(&name);
    }
}

bool snapshot_create(struct snapshot *snapshot, struct sandbox *sandbox,
                     const struct snapshot *checkpoint, const char *name, struct error *error)
{
    const struct runtime *runtime = sandbox->runtime;
    if (name && !manifest_check_name_free(runtime, name, error))
        return false;
    snapshot->name = name ? text_copy(name) : invent_name(sandbox);
    snapshot->identifier = store_invent_identifier();
    snapshot->sandbox = text_copy(sandbox->name);
    snapshot->created = time(NULL);
    text_list_extend(&snapshot->lineage, checkpoint ? &checkpoint->lineage : &sandbox->lineage);
    specification_copy(&snapshot->specification,
                       checkpoint ? &checkpoint->specification : &sandbox->specification);

    /* The previous snapshot, if it is still there, knows the checksums of what they share. */
    scoped_snapshot struct snapshot previous = SNAPSHOT_CLOSED;
    if (sandbox->snapshot)
        snapshot_open(&previous, runtime, sandbox->snapshot, error);
    uint64_t pause;
    if (!entry_stage(&snapshot->entry, runtime, error) ||
        !(checkpoint
              ? entry_link_machine(&snapshot->entry, checkpoint->entry.path, error) &&
                    unflushed_forget(&snapshot->entry, error)
              : saving_capture(sandbox, &snapshot->entry, DURABILITY_POWER, &pause, error)) ||
        !compacting_drop_passing(runtime, &snapshot->entry, checkpoint ? NULL : &sandbox->entry,
                                 error))
        return false;
    snapshot->is_flushed = sandbox->is_saved_whole;
    if ((checkpoint && !snapshot_flush_checkpoint(&snapshot->entry, checkpoint, sandbox,
                                                  &snapshot->is_flushed, error)) ||
        !manifest_survey(snapshot, previous.files, error) ||
        !manifest_publish(snapshot, runtime, error))
        return false;
    if (checkpoint)
        return true;
    inherit_history(sandbox, snapshot);
    /* The snapshot exists by now, and must not be reported as a failure. */
    if (!record_write(sandbox, DURABILITY_POWER, error))
        runtime_notify(runtime, "later snapshots will not name %s as their parent: %s",
                       snapshot->name, error->message);
    return true;
}

/* A short name would mean Docker Hub, where a slip could publish a guest's memory. */
bool snapshot_check_reference(const char *reference, struct error *error)
{
    scoped_image_name struct image_name name = {0};
    if (image_name_parse(reference, &name, error) && name.registry_named)
        return true;
    scoped_free char *printable = text_printable(reference, strlen(reference), false);
    return failure(error,
                   "'%.200s' does not name a snapshot in a registry; write it in lower case, like "
                   "registry.example/team/name:tag or registry.example/team/name@sha256:DIGEST",
                   printable);
}

json_t *snapshot_read_origin(const struct snapshot *snapshot)
{
    scoped_free char *path = entry_file(&snapshot->entry, FILE_ORIGIN);
    struct error absent;
    return document_read(path, SNAPSHOT_ORIGIN_FORMAT, &absent);
}
