#include "vmm/sandbox/branch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "vmm/base/units.h"
#include "vmm/sandbox/audit.h"
#include "vmm/sandbox/base_changes.h"
#include "vmm/sandbox/frozen.h"
#include "vmm/sandbox/instance.h"
#include "vmm/sandbox/objects.h"
#include "vmm/sandbox/record.h"
#include "vmm/sandbox/saving.h"
#include "vmm/snapshot/generation.h"

#define RUN_FINISHED "its command finished"
enum {
    KEPT_SECONDS = 7 * 24 * 3600
};

bool branch_check(const struct sandbox *sandbox, struct error *error)
{
    return specification_has_branch(&sandbox->specification) ||
           failure(error,
                   "%s has no branch, as its mode is %s; create one with --mode branch or copy",
                   sandbox->name, workspace_mode_name(sandbox->specification.mode));
}

bool branch_query(struct sandbox *sandbox, bool settle, bool *changed, struct error *error)
{
    scoped_fd int stream = sandbox_connect(sandbox, error);
    return stream >= 0 && guest_query_branch(stream, settle, changed, error);
}

bool branch_may_have_changes(struct sandbox *sandbox)
{
    bool changed = true;
    struct error unknown;
    return specification_has_branch(&sandbox->specification) &&
           (sandbox_state(sandbox) != SANDBOX_RUNNING ||
            !branch_query(sandbox, false, &changed, &unknown) || changed);
}

char *branch_frozen_path(const struct sandbox *sandbox)
{
    const char *identifier = sandbox->specification.frozen;
    return identifier ? frozen_path(sandbox->runtime, identifier) : NULL;
}

/* No honest account is much larger than the disk that holds the changes. */
static bool export_from_guest(struct sandbox *sandbox, int spool, struct error *error)
{
    scoped_fd int stream = sandbox_connect(sandbox, error);
    uint64_t limit = sandbox->specification.shape.disk + 256 * MEBIBYTE;
    if (stream >= 0 && guest_export_branch(stream, spool, limit, error))
        return true;
    instance_explain(sandbox, error);
    return false;
}

/* The sandbox's kernel, image and branch disk, but a blank root: nothing of the agent's runs. */
static bool equip_helper(const struct sandbox *sandbox, const struct entry *helper,
                         struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!saving_recover_disks(sandbox, error) || !files_list(sandbox->entry.path, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        scoped_free char *from = entry_file(&sandbox->entry, name);
        scoped_free char *to = entry_file(helper, name);
        uint32_t generation;
        /* The baseline is linked too, as exporting may be the first to read part of the base. */
        bool needed = generation_parse(name, KIND_BRANCH_DISK, &generation) ||
                      text_equal(name, FILE_KERNEL) || text_equal(name, FILE_IMAGE) ||
                      text_equal(name, FILE_BASELINE);
        if (needed && link(from, to) < 0)
            return failure_errno(error, "cannot link %s", from);
    }
    scoped_free char *root = generation_path(helper->path, KIND_ROOT_DISK, 0);
    return objects_provide_blank_disk(sandbox->runtime, sandbox->specification.shape.disk, root,
                                      error);
}

static bool export_by_helper(struct sandbox *sandbox, const char *path, struct error *error)
{
    scoped_sandbox struct sandbox helper = SANDBOX_CLOSED;
    helper.runtime = sandbox->runtime;
    record_copy(&helper, sandbox);
    helper.transient = true;
    helper.deadline = 0;
    helper.specification.shape.cpus = 1;
    helper.specification.shape.memory = 512 * MEBIBYTE;
    specification_drop_mounts(&helper.specification);
    network_rules_clear(&helper.specification.network);
    /* What a person has granted since goes by the identifier. */
    free(helper.identifier);
    helper.identifier = store_invent_identifier();
    /* A user that the agent made does not exist on a blank root. Owners are not exported. */
    free_pointer(&helper.specification.user);
    if (!saving_check_can_start(&helper, &helper.accelerator, error) ||
        !entry_stage(&helper.entry, helper.runtime, error) ||
        !equip_helper(sandbox, &helper.entry, error) ||
        !instance_start(&helper, INSTANCE_BOOT, GUEST_ARRIVES_FRESH, error))
        return false;
    scoped_free char *unfinished = entry_file(&helper.entry, FILE_EXPORT);
    scoped_fd int spool = open(unfinished, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (spool < 0)
        return failure_errno(error, "cannot create %s", unfinished);
    return export_from_guest(&helper, spool, error) &&
           ((fsync(spool) == 0 && rename(unfinished, path) == 0) ||
            failure_errno(error, "cannot write %s", path));
}

bool branch_export(struct sandbox *sandbox, int spool, struct error *error)
{
    if (!branch_check(sandbox, error))
        return false;
    if (sandbox_state(sandbox) == SANDBOX_RUNNING)
        return branch_follow_base(sandbox, error) && export_from_guest(sandbox, spool, error);
    scoped_free char *path = entry_file(&sandbox->entry, FILE_EXPORT);
    if (!files_exist(path) && !export_by_helper(sandbox, path, error))
        return failure_within(error, "cannot read the changes of %s from its disk", sandbox->name);
    scoped_fd int export = open(path, O_RDONLY | O_CLOEXEC);
    return (export >= 0 && files_copy_contents(export, spool)) ||
           failure_errno(error, "cannot copy %s", path);
}

bool branch_discard(struct sandbox *sandbox, struct error *error)
{
    if (!branch_check(sandbox, error))
        return false;
    enum sandbox_state state = sandbox_state(sandbox);
    scoped_free char *reason = instance_stop_reason(sandbox);
    if (state == SANDBOX_STOPPED && text_equal(reason, RUN_FINISHED))
        return sandbox_remove(sandbox, error);

    /* A guest that is not running drops them when it is next given its mounts. */
    scoped_free char *review = entry_file(&sandbox->entry, FILE_REVIEW);
    scoped_free char *export = entry_file(&sandbox->entry, FILE_EXPORT);
    sandbox->specification.branch_number++;
    audit_record(sandbox, "discard", NULL);
    if (!files_remove_tree(review, error) || !files_remove_tree(export, error) ||
        !record_write(sandbox, DURABILITY_POWER, error) || !base_changes_accept_all(sandbox, error))
        return false;
    return state != SANDBOX_RUNNING ||
           (instance_reconfigure(sandbox, error) && branch_follow_base(sandbox, error));
}

bool branch_keep_if_changed(struct sandbox *sandbox, bool *kept, struct error *error)
{
    *kept = false;
    if (!specification_has_branch(&sandbox->specification))
        return true;
    if (!sandbox_relock(sandbox, SANDBOX_CHANGE, error))
        return error->code == ENOENT;
    /* If the guest cannot say, whatever reached its disk is worth keeping. */
    bool changed = true;
    bool running = sandbox_state(sandbox) == SANDBOX_RUNNING;
    if (running && !branch_query(sandbox, true, &changed, error)) {
        runtime_notify(sandbox->runtime, "its latest changes may be lost: %s", error->message);
        changed = true;
    }
    if (!changed)
        return true;
    instance_stop(sandbox);
    sandbox->transient = false;
    sandbox->deadline = time(NULL) + KEPT_SECONDS;
    scoped_free char *paused = entry_file(&sandbox->entry, FILE_PAUSED);
    scoped_free char *reason = entry_file(&sandbox->entry, FILE_VERDICT);
    unlink(paused);
    *kept = saving_keep_disks_only(sandbox, error) &&
            files_replace(reason, RUN_FINISHED, strlen(RUN_FINISHED), DURABILITY_PROCESS, error) &&
            entry_sync(&sandbox->entry, error) && record_write(sandbox, DURABILITY_POWER, error);
    return *kept;
}
