/* Exchanging a sandbox's machine for a snapshot's, and back again. */
#include "vmm/host/life/rollback.h"

#include <stdlib.h>

#include "vmm/base/document.h"
#include "vmm/host/branch/branch.h"
#include "vmm/host/branch/branch_denials.h"
#include "vmm/host/branch/dropped.h"
#include "vmm/host/branch/migration.h"
#include "vmm/host/grants/policy.h"
#include "vmm/host/history/budget.h"
#include "vmm/host/history/checkpoints.h"
#include "vmm/host/launch/launching.h"
#include "vmm/host/life/removal.h"
#include "vmm/host/life/undo_budget.h"
#include "vmm/host/sandbox/audit.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/host/sandbox/record.h"
#include "vmm/host/saves/saving.h"
#include "vmm/host/saves/snapshots.h"
#include "vmm/host/saves/start.h"
#include "vmm/shared/packs/holdings.h"

static bool check_fit(const struct snapshot *snapshot, const struct specification *specification,
                      const char *action, struct error *error)
{
    const struct specification *saved = &snapshot->specification;
    return (saved->mode == specification->mode &&
            (!saved->workspace || text_equal(saved->workspace, specification->workspace) ||
             (saved->pinned && !shares_has_workspace(saved)))) ||
           failure(error,
                   "cannot %s: %s was taken with another workspace or mode; "
                   "use `cordon create --from %s`",
                   action, snapshot->name, snapshot->name);
}

static bool start_replacement(struct sandbox *replacement, const struct sandbox *sandbox,
                              const struct snapshot *snapshot, bool cold, json_t **changes,
                              struct error *error)
{
    snapshot_adopt(snapshot, replacement);
    if (replacement->following == FOLLOWING_NOW)
        replacement->following = FOLLOWING_AFTER_SYNC;
    if (!policy_renew(replacement, changes, error))
        return false;
    replacement->denies_more =
        specification_denies_more(&snapshot->specification, &replacement->specification);
    return migration_run(replacement, error) && branch_denials_note(replacement, error) &&
           branch_keep_awaiting_review(sandbox, replacement, error) &&
           base_mark_saved(&replacement->entry, error) &&
           (!cold || start_forget_memory(replacement, error)) &&
           record_write(replacement, DURABILITY_POWER, error) &&
           launching_start(replacement, cold ? LAUNCHING_BOOT : LAUNCHING_RESTORE,
                           cold ? INIT_ARRIVES_FRESH : INIT_ARRIVES_CLONED, error) &&
           branch_catch_up(replacement, error);
}

static char *describe_loss(struct sandbox *sandbox, struct sandbox *replacement)
{
    scoped_base struct base old = BASE_CLOSED;
    scoped_base struct base new = BASE_CLOSED;
    struct error unknown;
    if (!branch_may_have_changes(sandbox))
        return NULL;
    return dropped_glance(sandbox, &old) && dropped_glance(replacement, &new) &&
                   pack_link_all(new.packs, old.packs, &unknown)
               ? dropped_describe(old.packs, &old.roots.guest, &new.roots.guest)
               : text_copy(DROPPED_UNKNOWN);
}

/* The replacement waits where the step will be, so one exchange both rolls back and keeps the old.
 */
static bool take_over(struct sandbox *sandbox, struct sandbox *replacement,
                      const struct undo_step *step, struct error *error)
{
    if (!undo_step_write(step, &sandbox->entry, error) ||
        !undo_step_shelve(&replacement->entry, sandbox->runtime, sandbox->identifier, error))
        return false;
    replacement->entry.staged = true;
    saving_put_away(sandbox);
    if (!entry_exchange(&sandbox->entry, &replacement->entry, error))
        return false;
    replacement->entry.staged = false;
    scoped_free char *shelf = store_path(sandbox->runtime, SHELF_SANDBOXES, NULL);
    return instance_detach(replacement, error) && files_sync(shelf, error) &&
           record_read(sandbox, error);
}

bool sandbox_rollback(struct sandbox *sandbox, const char *snapshot_name, bool share_workspace,
                      bool cold, struct error *error)
{
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    scoped_free char *action = text_format("roll %s back", sandbox->name);
    bool to_checkpoint = snapshot_name[0] == '@';
    enum accelerator accelerator;
    if (!sandbox_require_machine(sandbox, error) || !budget_allows_rollback(sandbox, error) ||
        !(to_checkpoint ? checkpoint_open(&snapshot, sandbox, snapshot_name, error)
                        : snapshot_open(&snapshot, sandbox->runtime, snapshot_name, error)) ||
        !saving_check_shareable(&sandbox->specification, share_workspace, action, error) ||
        !launching_check(sandbox, &accelerator, error) ||
        !(to_checkpoint || check_fit(&snapshot, &sandbox->specification, action, error)))
        return false;

    /* The replacement runs before the original is touched, so a refusal loses nothing. */
    scoped_sandbox struct sandbox replacement = SANDBOX_CLOSED;
    record_copy(&replacement, sandbox);
    replacement.accelerator = accelerator;
    if (!entry_stage(&replacement.entry, sandbox->runtime, error) ||
        !(to_checkpoint ? checkpoint_write_head(&replacement, snapshot_name, error)
                        : snapshot_verify(&snapshot, VERIFY_CHANGED, error)) ||
        !entry_link_machine(&replacement.entry, snapshot.entry.path, error))
        return false;
    scoped_json json_t *changes = NULL;
    if (!start_replacement(&replacement, sandbox, &snapshot, cold, &changes, error)) {
        if (!cold)
            launching_offer_boot(error, "`cordon rollback %s %s --cold`", sandbox->name,
                                 snapshot_name);
        return failure_within(error, "cannot %s to %s", action, snapshot_name);
    }

    scoped_undo_step struct undo_step step = UNDO_STEP_CLOSED;
    scoped_free char *dropped = describe_loss(sandbox, &replacement);
    undo_step_describe(&step, UNDO_ROLLBACK, sandbox);
    step.has_work = dropped != NULL;
    if (!take_over(sandbox, &replacement, &step, error))
        return failure_within(error, "cannot %s to %s", action, snapshot_name);
    if (changes)
        audit_record(sandbox, "policy", take_pointer(&changes));
    audit_record(sandbox, "rollback", json_pack("{ss}", "snapshot", snapshot_name));
    runtime_tell(
        sandbox->runtime,
        text_format("the rollback dropped all that %s had done since %s%s%s; `cordon undo %s` "
                    "brings it back",
                    sandbox->name, snapshot_name, dropped ? ", with " : "", dropped ?: "",
                    sandbox->name));
    sandbox_unlock(&replacement);
    undo_budget_enforce(sandbox->runtime);
    return true;
}

/* What the user has settled since is not part of the machine. */
static bool carry_over(const struct sandbox *present, struct sandbox *earlier, struct error *error)
{
    struct specification *specification = &earlier->specification;
    text_replace(&earlier->name, present->name);
    text_replace(&earlier->owner, present->owner);
    earlier->transient = present->transient;
    earlier->deadline = present->deadline;
    earlier->renewed = present->renewed;
    specification->hides_host_path |= present->specification.hides_host_path;
    policy_clear(&specification->asked);
    policy_extend(&specification->asked, &present->specification.asked);
    text_replace(&specification->workspace, present->specification.workspace);
    text_replace(&specification->project, present->specification.project);
    return (!specification->pinned || branch_keep_awaiting_review(present, earlier, error)) &&
           record_write(earlier, DURABILITY_POWER, error);
}

bool rollback_undo(struct undo_step *step, struct sandbox *present, char **displaced,
                   struct error *error)
{
    struct runtime *runtime = present->runtime;
    scoped_sandbox struct sandbox earlier = SANDBOX_CLOSED;
    scoped_undo_step struct undo_step removal = UNDO_STEP_CLOSED;
    undo_step_describe(&removal, UNDO_REMOVAL, present);
    free_pointer(&removal.typed_in);
    free(removal.name);
    removal.name = text_format("%.45s" UNDONE_SUFFIX, present->name);
    removal.has_work = branch_may_have_changes(present);
    if (!undo_step_open_record(step, runtime, &earlier, error) ||
        !carry_over(present, &earlier, error) || !undo_step_write(&removal, &present->entry, error))
        return false;
    saving_put_away(present);
    if (!entry_exchange(&present->entry, &step->entry, error))
        return false;

    /* If this fails, the displaced machine merely has less than a week. */
    struct error ignored;
    undo_step_shelve(&step->entry, runtime, present->identifier, &ignored);
    *displaced = text_copy(removal.name);
    if (!record_read(present, error))
        return false;
    removal_wake(step, present);
    return true;
}
