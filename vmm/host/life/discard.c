/* Dropping a branch's changes. */

#include "vmm/host/branch/branch.h"
#include "vmm/host/branch/dropped.h"
#include "vmm/host/branch/read_through.h"
#include "vmm/host/history/checkpoints.h"
#include "vmm/host/launch/launching.h"
#include "vmm/host/life/removal.h"
#include "vmm/host/life/undo_budget.h"
#include "vmm/host/sandbox/audit.h"
#include "vmm/host/sandbox/base.h"
#include "vmm/host/sandbox/record.h"
#include "vmm/host/sandbox/undo_steps.h"
#include "vmm/host/saves/branch_open.h"
#include "vmm/host/store/file_names.h"

/* Sets `dropped` as dropped_describe does. With no change at all there is no step. */
static bool keep_for_undo(struct undo_step *step, struct sandbox *sandbox, struct base *base,
                          char **dropped, struct error *error)
{
    scoped_base struct base own = BASE_CLOSED;
    struct overlay_state state;
    if (!branch_read(sandbox, base, NULL, &state, error))
        return false;
    if (item_same(&base->roots.guest, &base->roots.base))
        return true;
    *dropped = dropped_describe(base->packs, &base->roots.guest, &base->roots.base)
                   ?: text_copy("its changes inside .git");
    undo_step_describe(step, UNDO_DISCARD, sandbox);
    return undo_step_stage(step, sandbox, base, error) && base_attach(&own, &step->entry, error) &&
           undo_step_keep_roots(
               &own, &base->roots,
               &(struct roots){.base = base->roots.base, .guest = base->roots.base}, error) &&
           undo_step_publish(step, sandbox->runtime, false, error);
}

static bool discard(struct sandbox *sandbox, bool purge, struct error *error)
{
    if (!branch_check(sandbox, error))
        return false;
    if (sandbox->kept || branch_is_left_by_run(sandbox))
        return (purge ? sandbox_purge : removal_shelve)(sandbox, error);

    scoped_base struct base base = BASE_CLOSED;
    scoped_undo_step struct undo_step step = UNDO_STEP_CLOSED;
    scoped_free char *dropped = NULL;
    if (!branch_open(sandbox, &base, error))
        return false;
    if (!purge && !keep_for_undo(&step, sandbox, &base, &dropped, error)) {
        error_prefix(error, "nothing was discarded, as it could not be kept for `cordon undo`");
        error_append(error, "; pass --purge to drop it for good");
        return false;
    }

    /* A guest that is not running drops them when it is next given its mounts. */
    scoped_free char *review = entry_file(&sandbox->entry, FILE_REVIEW);
    scoped_free char *export = entry_file(&sandbox->entry, FILE_EXPORT);
    sandbox->specification.branch_number++;
    if (!read_through_accept_all(sandbox, &base, error) ||
        !base_write(&base, DURABILITY_POWER, error) || !files_remove_tree(review, error) ||
        !files_remove_tree(export, error) || !record_write(sandbox, DURABILITY_POWER, error))
        return false;
    if (purge)
        checkpoints_purge(sandbox->runtime, sandbox->identifier);
    audit_record(sandbox, "discard", NULL);
    if (dropped)
        runtime_notify(sandbox->runtime, "%s dropped %s; `cordon undo %s` brings that back",
                       sandbox->name, dropped, sandbox->name);
    undo_budget_enforce(sandbox->runtime);
    return sandbox_state(sandbox) != SANDBOX_RUNNING ||
           (launching_reconfigure(sandbox, error) && branch_catch_up(sandbox, error));
}

bool cordon_discard(struct runtime *runtime, const char *name, bool purge, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    return sandbox_open(&sandbox, runtime, name, SANDBOX_CHANGE, error) &&
           discard(&sandbox, purge, error);
}
