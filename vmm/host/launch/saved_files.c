#include "vmm/host/launch/saved_files.h"

#include <unistd.h>

#include "vmm/host/launch/unflushed.h"
#include "vmm/host/sandbox/base.h"
#include "vmm/host/store/file_names.h"
#include "vmm/host/store/live.h"
#include "vmm/shared/control/control.h"
#include "vmm/shared/layers/chain.h"
#include "vmm/shared/layers/disk.h"
#include "vmm/shared/layers/generation.h"

bool saved_files_drop(const struct entry *entry, const char *kind, uint32_t first, uint32_t last,
                      struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!files_list(entry->path, &names, error))
        return false;
    for (size_t index = names.count; index-- > 0;) {
        scoped_free char *path = entry_file(entry, names.items[index]);
        uint32_t generation;
        if (generation_parse(names.items[index], kind, &generation) && generation >= first &&
            generation <= last && unlink(path) < 0)
            return failure_errno(error, "cannot remove %s", path);
    }
    return true;
}

/* The save is good without this, so a failure is only worth a warning. */
void saved_files_tidy(const struct sandbox *sandbox, uint32_t saved)
{
    const char *directory = sandbox->entry.path;
    struct error error;
    bool changed = false;
    if (!saved_files_drop(&sandbox->entry, KIND_MACHINE, 0, saved - 1, &error) ||
        !chain_compact(directory, KIND_MEMORY, &changed, &error) ||
        !chain_compact(directory, KIND_ROOT_DISK, &changed, &error) ||
        !chain_compact(directory, KIND_BRANCH_DISK, &changed, &error))
        runtime_notify(sandbox->runtime, "%s was saved, but not compacted: %s", sandbox->name,
                       error.message);
}

/* A monitor that paused by itself has flushed its last generation, but could not move it. */
bool saved_files_complete_pause(const struct sandbox *sandbox, struct error *error)
{
    scoped_free char *directory = entry_file(&sandbox->entry, DIRECTORY_LIVE);
    scoped_text_list struct text_list names = {0};
    uint32_t saved;
    if (!files_list(directory, &names, error))
        return false;
    if (!live_has(&sandbox->entry, FILE_PAUSED) || !generation_newest(&names, KIND_MACHINE, &saved))
        return true;
    if (!base_mark_saved(&sandbox->entry, error) || !live_adopt_remains(&sandbox->entry, error) ||
        !unflushed_flush(&sandbox->entry, error))
        return false;
    saved_files_tidy(sandbox, saved);
    return true;
}

bool saved_files_recover_disks(const struct sandbox *sandbox, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!saved_files_complete_pause(sandbox, error) ||
        !live_adopt_remains(&sandbox->entry, error) ||
        !files_list(sandbox->entry.path, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *path = entry_file(&sandbox->entry, names.items[index]);
        uint32_t generation;
        if ((generation_parse(names.items[index], KIND_ROOT_DISK, &generation) ||
             generation_parse(names.items[index], KIND_BRANCH_DISK, &generation)) &&
            !disk_recover_layer(path, error))
            return false;
    }
    return true;
}

bool saved_files_drop_memory(const struct entry *entry, struct error *error)
{
    return saved_files_drop(entry, KIND_MACHINE, 0, UINT32_MAX, error) &&
           saved_files_drop(entry, KIND_MEMORY, 0, UINT32_MAX, error) &&
           unflushed_forget(entry, error);
}

bool saved_files_keep_disks_only(struct sandbox *sandbox, struct error *error)
{
    scoped_free char *paused = entry_file(&sandbox->entry, FILE_PAUSED);
    scoped_free char *put_away = entry_file(&sandbox->entry, FILE_PUT_AWAY);
    /* First, or a kill would leave them vouching for an older save. */
    unlink(put_away);
    unlink(paused);
    return saved_files_recover_disks(sandbox, error) &&
           saved_files_drop_memory(&sandbox->entry, error);
}
