/* Giving a guest that has just started what became due while it was not running. */
#include "vmm/host/branch/branch.h"
#include "vmm/host/branch/branch_denials.h"

struct refill {
    struct base *base;
    struct edit_steps steps;
};

/* What the guest has written since the discard is newer, and stays. */
static bool add_refill(void *context, const char *path, const struct item *lower,
                       const struct item *wanted, struct error *error)
{
    struct refill *refill = context;
    struct item present;
    if (!packs_find(refill->base->packs, &refill->base->roots.guest, path, &present, error))
        return false;
    if (!item_is_through(wanted) && !((present.flags & ITEM_GUEST) && !S_ISDIR(present.mode)))
        edit_steps_add(&refill->steps, path, lower->mode, wanted);
    return true;
}

/* A new upper layer shows the lower tree, which lacks every sync and apply. */
static bool refill(struct sandbox *sandbox, struct base *base, struct error *error)
{
    struct roots *roots = &base->roots;
    struct overlay_state state;
    struct refill refill = {.base = base};
    scoped_edits struct edits steps = {0};
    roots->guest = (struct item){0};
    roots->flags &= ~ROOTS_CUT_SHORT;
    bool listed = item_same(&roots->lower, &roots->base) ||
                  (branch_read(sandbox, base, &(struct text_list){0}, &state, error) &&
                   packs_walk_differences(base->packs, &roots->lower, &roots->base, add_refill,
                                          &refill, error));
    edit_steps_finish(&refill.steps, &steps);
    if (!listed ||
        (steps.count > 0 && !branch_send_steps(sandbox, base, &steps, &state, false, error)))
        return failure_within(error, "cannot give %s its base again", sandbox->name);
    roots_conclude_delivery(roots, false);
    roots->shown = (struct item){0};
    roots->filled = sandbox->specification.branch_number;
    roots->flags &= ~ROOTS_BLOCKED;
    /* What a sync had to leave out can come now. */
    if (roots->host.mode && !item_same(&roots->base, &roots->host))
        roots->flags |= ROOTS_BEHIND;
    return true;
}

bool branch_catch_up(struct sandbox *sandbox, struct error *error)
{
    if (!specification_has_branch(&sandbox->specification) || sandbox->first_pin)
        return true;
    scoped_base struct base base = BASE_CLOSED;
    struct roots *roots = &base.roots;
    if (!base_open(&base, sandbox, error))
        return false;
    /* A guest that will not give the files back has them anyway, so it may as well run. */
    if ((roots->flags & ROOTS_DENIES_MORE) && !branch_denials_withdraw(sandbox, &base, error))
        runtime_notify(sandbox->runtime, "%s still has copies of files that are now denied: %s",
                       sandbox->name, error->message);
    bool stale = roots->flags & ROOTS_STALE;
    bool emptied = roots->filled != sandbox->specification.branch_number;
    roots->flags &= ~(ROOTS_STALE | ROOTS_DENIES_MORE);
    return !(stale || emptied) ||
           ((!stale || branch_refresh(sandbox, &(struct text_list){0}, error)) &&
            (!emptied || refill(sandbox, &base, error)) &&
            base_write(&base, DURABILITY_POWER, error));
}
