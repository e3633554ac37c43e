/*
 * Taking back a sync or a discard, by delivering the guest's earlier files as a sync would. Its
 * base goes back exactly, so whatever it has followed since is taken out too. What it has done
 * itself since stays; if some of that cannot, all of it is first published as kept work.
 */

#include "vmm/host/branch/doubts.h"
#include "vmm/host/life/kept.h"
#include "vmm/host/review/shown.h"
#include "vmm/host/review/tree_merge.h"
#include "vmm/host/review/undo.h"
#include "vmm/host/sandbox/record.h"
#include "vmm/shared/packs/holdings.h"

bool undo_sync_prepare(struct undo_step *step, struct visit *visit, const struct edits *deliveries,
                       struct error *error)
{
    struct base *base = visit->branch->base;
    scoped_base struct base own = BASE_CLOSED;
    scoped_edits struct edits edits = {0};
    const struct roots before = {.base = base->roots.base, .guest = base->roots.guest};
    struct roots after = {.base = base->roots.next_base, .guest = base->roots.guest};
    edits_extend(&edits, deliveries);
    undo_step_describe(step, UNDO_SYNC, &visit->sandbox);
    return undo_step_stage(step, &visit->sandbox, base, error) &&
           base_attach(&own, &step->entry, error) &&
           edits_apply(&edits, own.packer, &after.guest, error) &&
           undo_step_keep_roots(&own, &before, &after, error) &&
           undo_step_publish(step, visit->sandbox.runtime, false, error);
}

static bool add_step(void *steps, const char *path, const struct item *present,
                     const struct item *wanted, struct error *error)
{
    (void)error;
    bool is_live = item_is_through(wanted) && !(wanted->flags & ITEM_GUEST);
    if (!is_live && !path_is_within(path, DOUBTS_DIRECTORY) && !(wanted->flags & ITEM_UNFETCHED) &&
        !path_is_within(path, DOUBTS_DIRECTORY) &&
        (wanted->mode || !item_is_through(present) || (present->flags & ITEM_GUEST)))
        edit_steps_add(steps, path, present->mode, wanted);
    return true;
}

static bool plan(struct base *base, const struct roots *before, const struct roots *after,
                 struct edits *deliveries, bool *overruled, struct error *error)
{
    const struct roots *roots = &base->roots;
    struct item result = roots->guest;
    struct edit_steps steps = {0};
    /* If the base is as before, nothing was followed, or this is a second try. */
    bool planned =
        (item_same(&roots->base, &before->base) ||
         tree_merge_run(base->packer, &roots->base, &after->base, &result, overruled, error)) &&
        tree_merge_run(base->packer, &after->guest, &before->guest, &result, overruled, error) &&
        packs_walk_differences(base->packs, &roots->guest, &result, add_step, &steps, error);
    edit_steps_finish(&steps, deliveries);
    return planned;
}

static bool hold_following(struct sandbox *sandbox, struct error *error)
{
    if (sandbox->following != FOLLOWING_NOW)
        return true;
    sandbox->following = FOLLOWING_AFTER_SYNC;
    return record_write(sandbox, DURABILITY_POWER, error);
}

static bool deliver(struct visit *visit, const struct undo_step *step, const struct base *own,
                    const struct roots *after, struct undone *undone, struct error *error)
{
    struct sandbox *sandbox = &visit->sandbox;
    struct base *base = visit->branch->base;
    struct roots *roots = &base->roots;
    scoped_sandbox struct sandbox aside = SANDBOX_CLOSED;
    scoped_edits struct edits deliveries = {0};
    struct overlay_state state;
    bool overruled = false;
    if (!branch_read(sandbox, base, NULL, &state, error) ||
        !pack_link_all(own->packs, base->packs, error) ||
        !plan(base, &own->roots, after, &deliveries, &overruled, error) ||
        (step->kind == UNDO_SYNC && !hold_following(sandbox, error)) ||
        (overruled &&
         !kept_publish(&aside, sandbox, undone->name_for_aside, base->packs, roots, error)))
        return false;

    /* What was shown is not what there is now, so an apply is to ask for another diff. */
    roots->next_base = own->roots.base;
    roots->next_shown = shown_find(visit) ? own->roots.base : (struct item){0};
    roots->host = roots->applying = (struct item){0};
    roots->flags &= ~(ROOTS_BEHIND | ROOTS_BLOCKED | ROOTS_TOLD | ROOTS_SHOWN_IN_PART);
    if (!branch_deliver(sandbox, base, &deliveries, &state, false, error)) {
        struct error stays;
        if (overruled && !roots->delivery)
            sandbox_remove(&aside, &stays);
        return false;
    }
    /* What a crash had left in doubt has no place in a running guest. */
    if (step->kind == UNDO_DISCARD && doubts_of(own->packs, &own->roots.guest).mode) {
        scoped(undone_clear) struct undone doubtful = {0};
        if (!undo_keep_aside(step, sandbox->runtime, own->packs, &own->roots, &doubtful, error))
            return false;
        runtime_notify(sandbox->runtime, "its doubtful files are in `cordon diff %s --doubtful`",
                       doubtful.aside);
    }
    undone->aside = text_copy(aside.name);
    return true;
}

/* Files that a sync merged are in no danger, but those of a discard exist only in the step. */
static bool undo_without_machine(const struct undo_step *step, struct runtime *runtime,
                                 const struct base *own, struct undone *undone, struct error *error)
{
    if (step->kind == UNDO_SYNC) {
        undone->summary =
            text_format("passed over the sync of %s, as its machine has gone", step->name);
        return true;
    }
    struct roots roots = own->roots;
    roots.shown = (struct item){0};
    if (!undo_keep_aside(step, runtime, own->packs, &roots, undone, error))
        return false;
    undone->summary = text_format("%s cannot run, so what it discarded is back as kept work; see "
                                  "`cordon diff %s`",
                                  step->name, undone->aside);
    return true;
}

bool undo_in_guest(const struct undo_step *step, struct runtime *runtime, struct undone *undone,
                   struct error *error)
{
    scoped_base struct base own = BASE_CLOSED;
    scoped(review_branch_clear) struct review_branch branch = {0};
    scoped_visit struct visit visit = VISIT_EMPTY;
    scoped_free char *name = sandbox_find_name(runtime, step->identifier, step->name);
    const struct sandbox *sandbox = &visit.sandbox;
    struct roots after;
    if (!undo_step_open_roots(step, &own, &after, error) ||
        (name && !visit_begin(&visit, runtime, name, &(struct review_request){0}, error)))
        return false;

    if (!text_equal(sandbox->identifier, step->identifier) || sandbox->kept ||
        (step->kind == UNDO_DISCARD && sandbox_has_expired(sandbox))) {
        if (!undo_without_machine(step, runtime, &own, undone, error))
            return false;
    } else {
        if (!visit_wake(&visit, error) || !visit_open(&visit, &branch, error) ||
            !deliver(&visit, step, &own, &after, undone, error))
            return false;
        text_list_add(&undone->sandboxes, name);
        undone->summary =
            text_format("undid the %s of %s%s%s", undo_kind_name(step->kind), name,
                        undone->aside ? "; some of its later work had to give way, and all of that "
                                        "is kept as "
                                      : "",
                        undone->aside ?: "");
    }
    undo_step_erase(step->entry.path);
    return true;
}
