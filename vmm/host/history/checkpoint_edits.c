#include "vmm/host/history/checkpoint_edits.h"

#include <errno.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "vmm/host/branch/branch.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/host/sandbox/record.h"
#include "vmm/host/store/file_names.h"
#include "vmm/host/store/footprint.h"

static bool belongs_to_edits(const char *name)
{
    return roots_own_file(name) || text_equal(name, FILE_BASELINE);
}

static bool belongs_to_record(const char *name)
{
    return text_list_contains(&TEXT_LIST(FILE_CHECKPOINT, FILE_CHECKPOINT_PENDING, FILE_RECORD,
                                         FILE_TIP, DIRECTORY_EDITS),
                              name);
}

/* Leaves the helper stopped, with the guest's tree in its base. */
static bool read_in_helper(struct sandbox *helper, const struct snapshot *checkpoint,
                           const struct sandbox *sandbox, struct error *error)
{
    scoped_base struct base base = BASE_CLOSED;
    struct overlay_state state;
    if (!snapshot_start_frozen(helper, checkpoint, sandbox, error) ||
        !base_open(&base, helper, error) || !branch_read(helper, &base, NULL, &state, error))
        return false;
    instance_stop(helper);
    base_prune(&base);
    return true;
}

static bool make_edits(const char *path, const struct snapshot *checkpoint,
                       const struct sandbox *sandbox, struct error *error)
{
    scoped_sandbox struct sandbox helper = SANDBOX_CLOSED;
    scoped_entry struct entry edits = ENTRY_EMPTY;
    scoped_text_list struct text_list names = {0};
    if (!read_in_helper(&helper, checkpoint, sandbox, error) ||
        !entry_stage(&edits, sandbox->runtime, error) ||
        !files_list(helper.entry.path, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        if (belongs_to_edits(name) && linkat(helper.entry.lock, name, edits.lock, name, 0) < 0)
            return failure_errno(error, "cannot link %s", name);
    }
    /* Another process may have been quicker. */
    return entry_sync(&edits, error) &&
           (rename(edits.path, path) == 0 || errno == ENOTEMPTY || errno == EEXIST ||
            failure_errno(error, "cannot create %s", path));
}

bool checkpoint_edits_open(struct entry *edits, const struct snapshot *checkpoint,
                           const struct sandbox *sandbox, struct error *error)
{
    scoped_free char *path = entry_file(&checkpoint->entry, DIRECTORY_EDITS);
    return ((files_exist(path) || make_edits(path, checkpoint, sandbox, error)) &&
            entry_lock(edits, path, LOCK_SH, error)) ||
           failure_within(error, "cannot read the changes of %s%s", sandbox->name,
                          checkpoint->name);
}

bool checkpoint_edits_keep_only(const struct sandbox *sandbox, const char *name,
                                struct error *error)
{
    scoped_snapshot struct snapshot checkpoint = SNAPSHOT_CLOSED;
    scoped_entry struct entry edits = ENTRY_EMPTY;
    scoped_base struct base base = BASE_CLOSED;
    scoped_text_list struct text_list names = {0};
    struct entry *entry = &checkpoint.entry;
    if (!checkpoint_find(&checkpoint, sandbox, name, error) ||
        !checkpoint_edits_open(&edits, &checkpoint, sandbox, error) ||
        !base_open_in(&base, sandbox, &edits, error) || !files_list(entry->path, &names, error))
        return false;
    if (item_same(&base.roots.base, &base.roots.guest)) {
        close_fd(&entry->lock);
        return checkpoint_erase(entry->path) || failure(error, "it is in use");
    }
    /* The kernel stands for the whole machine, so it goes first. */
    if (flock(entry->lock, LOCK_EX | LOCK_NB) < 0 || fsync(entry->lock) < 0 ||
        unlinkat(entry->lock, FILE_KERNEL, 0) < 0 || fsync(entry->lock) < 0)
        return failure_errno(error, "cannot thin %s", entry->path);
    for (size_t index = 0; index < names.count; index++) {
        if (!belongs_to_record(names.items[index]))
            unlinkat(entry->lock, names.items[index], 0);
    }
    struct footprint footprint = {0};
    footprint_add(&footprint, edits.path, 0, 0);
    checkpoints_count_edits(sandbox, footprint_finish(&footprint, NULL));
    return true;
}
