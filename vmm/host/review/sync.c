/* Merging the host's changes since the base into the guest, and making the host's state the base.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/host/branch/pins.h"
#include "vmm/host/branch/read_through.h"
#include "vmm/host/commands/following.h"
#include "vmm/host/grants/shares.h"
#include "vmm/host/life/undo_budget.h"
#include "vmm/host/review/alignment.h"
#include "vmm/host/review/files/classes.h"
#include "vmm/host/review/files/report.h"
#include "vmm/host/review/git/git_sync.h"
#include "vmm/host/review/git/git_work.h"
#include "vmm/host/review/shown.h"
#include "vmm/host/review/undo.h"
#include "vmm/host/sandbox/audit.h"
#include "vmm/host/sandbox/record.h"
#include "vmm/host/store/file_names.h"

enum {
    ATTEMPTS = 5,        /* at a guest that keeps writing the very files that are being merged */
    WANTED_LIMIT = 8192, /* paths; beyond it all the guest's files are fetched */
};

struct sync {
    struct visit *visit;
    struct base *base;
    bool automatic;
    struct overlay_state state;
    struct text_list wanted;

    struct tree old_base, guest, host;
    struct edits grafts, anchors;
    struct comparison changes; /* the host's */
    struct merge merge;
    struct git_sync git;
};

static void sync_clear(struct sync *sync)
{
    text_list_clear(&sync->wanted);
    edits_clear(&sync->grafts);
    edits_clear(&sync->anchors);
    comparison_clear(&sync->changes);
    merge_clear(&sync->merge);
    git_sync_clear(&sync->git);
    *sync = (struct sync){.visit = sync->visit, .base = sync->base, .automatic = sync->automatic};
}

static bool want(void *context, const char *path, const struct item *base, const struct item *host,
                 struct error *error)
{
    (void)error;
    struct sync *sync = context;
    bool is_file = !S_ISDIR(base->mode) && !S_ISDIR(host->mode);
    if (is_file && !path_is_in_git(path) && sync->wanted.count <= WANTED_LIMIT)
        text_list_add(&sync->wanted, path);
    return true;
}

static bool read_guest(struct sync *sync, struct error *error)
{
    bool read =
        branch_read(&sync->visit->sandbox, sync->base,
                    sync->wanted.count > WANTED_LIMIT ? NULL : &sync->wanted, &sync->state, error);
    sync->guest = visit_tree(sync->visit, &sync->base->roots.guest);
    return read;
}

static bool list_guest_changes(void *context, struct comparison *changes, struct error *error)
{
    struct sync *sync = context;
    return visit_compare(sync->visit, &sync->guest.root, changes, error);
}

static bool list_shown_changes(void *context, struct comparison *changes, struct error *error)
{
    struct sync *sync = context;
    return visit_compare(sync->visit, &sync->base->roots.shown, changes, error);
}

static bool want_new_files(struct sync *sync, struct error *error)
{
    scoped_comparison struct comparison own = {0};
    if (!list_guest_changes(sync, &own, error))
        return false;
    for (size_t index = 0; index < own.count; index++) {
        const struct change *change = &own.changes[index];
        if (change->selected && S_ISREG(change->after.mode) && !change->before.mode)
            text_list_add(&sync->wanted, change->path);
    }
    return true;
}

/*
 * Only what differed from the base has been fetched. But the guest may have renamed one of those,
 * and what has stopped being read through is compared too.
 */
static bool fetch_the_rest(struct sync *sync, struct error *error)
{
    size_t fetched = sync->wanted.count;
    bool lacks_one = false;
    for (size_t index = 0; index < sync->changes.count; index++) {
        const struct change *change = &sync->changes.changes[index];
        struct item present;
        if (!packs_find(sync->guest.packs, &sync->guest.root, change->path, &present, error))
            return false;
        lacks_one |= change->before.mode && change->after.mode && !present.mode;
        if (present.flags & ITEM_UNFETCHED)
            text_list_add(&sync->wanted, change->path);
    }
    return (!lacks_one || want_new_files(sync, error)) &&
           (sync->wanted.count == fetched || read_guest(sync, error));
}

struct forgetting {
    struct sync *sync;
    struct edits edits;
};

/* What the guest never saw and does not have is news to it, and no deletion of its own. */
static bool forget_if_unseen(void *context, const char *path, const struct item *base,
                             const struct item *guest, struct error *error)
{
    struct forgetting *forgetting = context;
    const struct tree *tree = &forgetting->sync->guest;
    scoped_free char *above = base->flags & ITEM_UNSEEN ? path_parent(path) : NULL;
    struct item directory;
    if (!above || guest->mode)
        return true;
    if (!packs_find(tree->packs, &tree->root, above, &directory, error))
        return false;
    if (!S_ISDIR(directory.mode) || (directory.flags & ITEM_OPAQUE))
        edits_add(&forgetting->edits, path, &(struct item){0});
    return true;
}

static bool compare_host(struct sync *sync, struct error *error)
{
    struct base *base = sync->base;
    struct forgetting forgetting = {.sync = sync};
    sync->old_base = visit_tree(sync->visit, &base->roots.base);
    bool prepared = packs_walk_differences(base->packs, &base->roots.base, &sync->guest.root,
                                           forget_if_unseen, &forgetting, error) &&
                    edits_apply(&forgetting.edits, base->packer, &sync->old_base.root, error);
    edits_clear(&forgetting.edits);
    if (!prepared ||
        !alignment_make(sync->visit, &sync->host.root, &sync->grafts, &sync->anchors, error) ||
        !comparison_make(&sync->changes, COMPARE_BASE_WITH_HOST, sync->visit->branch->destination,
                         &sync->old_base, &sync->host, error))
        return false;
    /* What the user gave and has since hidden goes. A credential that the guest made stays. */
    for (size_t index = 0; index < sync->changes.count; index++) {
        struct change *change = &sync->changes.changes[index];
        change->spared &= change->after.mode || !change->before.item.inode;
        change->selected = !change->spared;
    }
    return true;
}

static bool is_in_conflict(const struct change *change)
{
    return change->selected && (change->conflict || change->occupied);
}

static bool merge_into(struct sync *sync, struct merge *merge, const struct tree *target,
                       struct error *error)
{
    merge->changes = &sync->changes;
    merge->destination = sync->visit->branch->destination;
    merge->guest = target;
    merge->manner = MERGE_WITH_MARKERS;
    merge->packer = sync->base->packer;
    merge->context = sync;
    merge_clear(merge);
    return merge_run(merge, error);
}

/* Both sides build, so what git ignores conflicts all the time. The guest keeps its own. */
static bool merge_into_guest(struct sync *sync, struct error *error)
{
    struct comparison *changes = &sync->changes;
    bool any = false, again = false;
    sync->merge.list_own_changes = list_guest_changes;
    if (!merge_into(sync, &sync->merge, &sync->guest, error))
        return false;
    for (size_t index = 0; index < changes->count; index++)
        any |= is_in_conflict(&changes->changes[index]);
    if (any)
        classes_assign(changes, sync->merge.destination);
    for (struct change *change = changes->changes;
         any && change < changes->changes + changes->count; change++) {
        if (is_in_conflict(change) && change->class == CHANGE_IGNORED) {
            change->selected = false;
            again = true;
        }
    }
    return !again || merge_into(sync, &sync->merge, &sync->guest, error);
}

/*
 * The user may try the sandbox's patch out and then undo it. Were the base to take those changes
 * meanwhile, the undoing would be followed too, and the work would be gone from both sides. So
 * they stay the sandbox's own until they are committed, applied or synced.
 */
static void hold_back_shared(struct sync *sync)
{
    scoped_text_list struct text_list committed = {0};
    bool asked = false;
    for (size_t index = 0; index < sync->changes.count; index++) {
        struct change *change = &sync->changes.changes[index];
        if (!change->selected || !change->shared || change_is_implied(change))
            continue;
        if (!asked)
            git_work_list_committed(sync->base->packs, &sync->old_base.root, &sync->host.root,
                                    sync->merge.destination->path, &committed);
        asked = true;
        change->shared = !git_work_was_committed(&committed, change->path);
        change->selected = !change->shared || !change->redundant;
    }
}

static bool plan(struct sync *sync, struct error *error)
{
    struct roots *roots = &sync->base->roots;
    sync->host = visit_tree(sync->visit, &roots->host);
    if (!packs_walk_differences(sync->base->packs, &roots->base, &roots->host, want, sync, error) ||
        !read_guest(sync, error) || !compare_host(sync, error) || !fetch_the_rest(sync, error) ||
        !merge_into_guest(sync, error))
        return false;

    if (sync->automatic)
        hold_back_shared(sync);

    scoped_free char *scratch = path_join(sync->visit->directory, FILE_REVIEW_OBJECTS);
    sync->git = (struct git_sync){.packer = sync->base->packer,
                                  .workspace = sync->merge.destination->path,
                                  .scratch = scratch,
                                  .base = roots->base,
                                  .guest = sync->guest.root,
                                  .host = sync->host.root,
                                  .is_explicit = !sync->automatic};
    return git_sync_plan(&sync->git, error);
}

static bool check_safe(const struct sync *sync, struct error *error)
{
    for (size_t index = 0; index < sync->changes.count; index++) {
        const struct change *change = &sync->changes.changes[index];
        if (!is_in_conflict(change) && !(change->selected && change->shared && !change->redundant))
            continue;
        scoped_free char *path = path_printable(change->path);
        error_set(error, "both have changed %.200s", path);
        error->code = EAGAIN;
        return false;
    }
    if (!sync->git.has_own_work)
        return true;
    error_set(error, "it has commits or staged changes of its own");
    error->code = EAGAIN;
    return false;
}

static bool is_left_out(const struct change *change)
{
    return is_in_conflict(change) && (change->occupied || !change->settled);
}

/* A change that could not be merged is still to come, so the base does not take it. */
static bool make_next_base(struct sync *sync, struct error *error)
{
    struct roots *roots = &sync->base->roots;
    scoped_edits struct edits edits = {0};
    edits_extend(&edits, &sync->git.for_base);
    for (size_t index = 0; index < sync->changes.count; index++) {
        const struct change *change = &sync->changes.changes[index];
        struct item old = change->before.item;
        /* What a directory held has verdicts of its own. */
        if (S_ISDIR(old.mode))
            old = (struct item){.mode = old.mode, .modified = old.modified, .flags = old.flags};
        if (is_left_out(change) || !change->selected)
            edits_add(&edits, change->path, &old);
    }
    /* Even where the directory above is held back, or they would be delivered again. */
    edits_extend(&edits, &sync->anchors);
    roots->next_host = roots->host.digest;
    roots->next_base = sync->host.root;
    return edits_apply(&edits, sync->base->packer, &roots->next_base, error);
}

/*
 * A change that was shown, and that conflicts with the host's, counts as shown no longer. Otherwise
 * the guest could take it back for the sync and then make it again, and it would be applied over
 * the host's version with no conflict.
 */
static void withdraw_unmerged(const struct sync *sync, const struct change *verdicts,
                              struct edits *edits)
{
    for (size_t index = 0; index < sync->changes.count; index++) {
        const struct change *change = &sync->changes.changes[index];
        if (is_left_out(change) && !is_left_out(&verdicts[index]))
            edits_add(edits, change->path, &change->after.item);
    }
}

/* What was shown goes through the same merge, so that it stays a set of changes from the base. */
static bool make_next_shown(struct sync *sync, struct error *error)
{
    struct roots *roots = &sync->base->roots;
    const struct tree shown = visit_tree(sync->visit, &roots->shown);
    roots->next_shown = shown_find(sync->visit) ? roots->shown : (struct item){0};
    if (!roots->next_shown.mode)
        return true;

    /* The verdicts that count are the guest's. */
    scoped_free struct change *verdicts = allocate(sync->changes.count + 1, sizeof *verdicts);
    size_t size = sync->changes.count * sizeof *verdicts;
    memcpy(verdicts, sync->changes.changes ?: verdicts, size);
    for (size_t index = 0; index < sync->changes.count; index++)
        sync->changes.changes[index].moved_to = NULL;
    scoped_merge struct merge merge = {.list_own_changes = list_shown_changes};
    bool merged = merge_into(sync, &merge, &shown, error);

    scoped_edits struct edits edits = {0};
    comparison_list_edits(&merge.outcome, &edits);
    withdraw_unmerged(sync, verdicts, &edits);
    for (size_t index = 0; index < sync->changes.count; index++)
        free(sync->changes.changes[index].moved_to);
    memcpy(sync->changes.changes ?: verdicts, verdicts, size);
    edits_extend(&edits, &sync->git.for_guest);
    for (size_t index = 0; index < sync->grafts.count; index++) {
        if (item_is_through(&sync->grafts.items[index].item))
            edits_add(&edits, sync->grafts.items[index].path, &sync->grafts.items[index].item);
    }
    edits_extend(&edits, &sync->anchors);
    return merged && edits_apply(&edits, sync->base->packer, &roots->next_shown, error);
}

static void tell(const struct sync *sync)
{
    const struct sandbox *sandbox = &sync->visit->sandbox;

    scoped_free char *files = merge_name_replaced(&sync->merge);
    runtime_tell(sandbox->runtime,
                 text_format("the sync replaced %s%s in %s; `cordon undo %s` takes it back",
                             files ? "the version of " : "no file", files ?: "", sandbox->name,
                             sandbox->name));
    undo_budget_enforce(sandbox->runtime);
}

static bool carry_out(struct sync *sync, struct error *error)
{
    const struct comparison *outcome = &sync->merge.outcome;
    struct edit_steps files = {0};
    scoped_edits struct edits steps = {0};
    for (const struct change *step = outcome->changes; step < outcome->changes + outcome->count;
         step++) {
        if (step->selected)
            edit_steps_add(&files, step->path, step->before.mode, &step->after.item);
    }
    edit_steps_finish(&files, &steps);
    edits_extend(&steps, &sync->git.for_guest);

    sync->base->roots.applying = (struct item){0};
    if (!alignment_graft(sync->visit, &sync->grafts, error) || !make_next_base(sync, error) ||
        !make_next_shown(sync, error))
        return false;

    struct sandbox *sandbox = &sync->visit->sandbox;
    scoped_undo_step struct undo_step step = UNDO_STEP_CLOSED;
    bool changes =
        steps.count > 0 || !item_same(&sync->base->roots.base, &sync->base->roots.next_base);
    bool is_step = changes && !sync->automatic;
    if (is_step && !undo_sync_prepare(&step, sync->visit, &steps, error))
        return failure_within(error, "nothing was synced");
    edits_extend(&steps, &sync->anchors);
    if (!branch_deliver(sandbox, sync->base, &steps, &sync->state, sync->automatic, error)) {
        /* Otherwise it may yet prove to have been carried out. */
        if (is_step && !sync->base->roots.delivery)
            undo_step_erase(step.entry.path);
        return false;
    }
    if (is_step || outcome->count > 0)
        audit_record(sandbox, "sync",
                     json_pack("{sI sb}", "changes", (json_int_t)outcome->count, "automatic",
                               sync->automatic));
    if (is_step)
        tell(sync);
    return true;
}

bool review_follow(struct runtime *runtime, const char *name, struct error *error)
{
    scoped(review_branch_clear) struct review_branch branch = {0};
    scoped_visit struct visit visit = VISIT_EMPTY;
    if (!visit_begin(&visit, runtime, name, &(struct review_request){0}, error) ||
        !shares_require_workspace(&visit.sandbox, error) || !visit_open(&visit, &branch, error))
        return false;
    if (!(branch.base->roots.flags & ROOTS_BEHIND))
        return true;

    scoped_fd int idle = sandbox_state(&visit.sandbox) == SANDBOX_RUNNING
                             ? following_claim_idle(&visit.sandbox)
                             : -1;
    scoped(sync_clear) struct sync sync = {&visit, branch.base, .automatic = true};
    if (idle >= 0 && (!plan(&sync, error) || !check_safe(&sync, error)))
        return false;
    if (idle >= 0 && carry_out(&sync, error))
        return true;
    if (idle < 0 || error->code == EAGAIN || error->code == EBUSY) {
        error_set(error, FOLLOW_BUSY_REASON);
        error->code = EBUSY;
    }
    return false;
}

static json_t *describe(const struct sync *sync)
{
    json_t *changes = json_array();
    for (size_t index = 0; index < sync->changes.count; index++) {
        const struct change *change = &sync->changes.changes[index];
        bool conflict = is_in_conflict(change);
        if (!change->selected || (!conflict && (change->redundant || change_is_implied(change))))
            continue;
        json_t *object = report_name(change);
        json_object_update_new(object, json_pack("{sb sb}", "conflict", conflict, "markers",
                                                 change->settled && !change->occupied));
        json_array_append_new(changes, object);
    }
    return json_pack("{so sb}", "changes", changes, "own_git_work", sync->git.has_own_work);
}

static json_t *sync_running(struct visit *visit, struct review_branch *branch, struct error *error)
{
    struct sandbox *sandbox = &visit->sandbox;
    if (!visit_open(visit, branch, error) ||
        !pins_take(sandbox, branch->base->packs, NULL, &branch->base->roots.host, error) ||
        !read_through_follow(sandbox, branch->base, NULL, error))
        return NULL;
    branch->base->roots.flags |= ROOTS_BEHIND;

    scoped(sync_clear) struct sync sync = {.visit = visit, .base = branch->base};
    for (int attempt = 1; !plan(&sync, error) || !carry_out(&sync, error); attempt++) {
        if (error->code == EAGAIN && attempt == ATTEMPTS)
            error_set(error,
                      "nothing was synced, because a program in %s keeps writing files that the "
                      "host has changed too; stop it, and try again",
                      sandbox->name);
        if (error->code != EAGAIN)
            return NULL;
        sync_clear(&sync);
    }
    if (sandbox->following == FOLLOWING_AFTER_SYNC) {
        sandbox->following = FOLLOWING_NOW;
        if (!record_write(sandbox, DURABILITY_POWER, error))
            return NULL;
    }
    return describe(&sync);
}

json_t *review_sync(struct runtime *runtime, const struct review_request *request,
                    struct error *error)
{
    scoped(review_branch_clear) struct review_branch branch = {0};
    scoped_visit struct visit visit = VISIT_EMPTY;
    if (!visit_begin(&visit, runtime, request->name, request, error) ||
        !shares_require_workspace(&visit.sandbox, error) || !review_recover(runtime, error))
        return NULL;

    return visit_wake(&visit, error) ? sync_running(&visit, &branch, error) : NULL;
}
