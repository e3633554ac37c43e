/* Bringing a branch's files or commits to the host. */
#include <errno.h>
#include <string.h>

#include "vmm/review/git_import.h"
#include "vmm/review/lfs_apply.h"
#include "vmm/review/patch.h"
#include "vmm/review/report.h"
#include "vmm/review/shown.h"
#include "vmm/review/text_merge.h"
#include "vmm/review/transaction.h"
#include "vmm/sandbox/read_through.h"
#include "vmm/sandbox/shares.h"

#define SHELF_APPLYING "applying"

static bool check_applicable(const struct sandbox *sandbox, struct error *error)
{
    if (specification_is_read_only(&sandbox->specification))
        return failure(
            error,
            "%s is a read-only fork, so nothing of it can be applied; `cordon diff` still "
            "shows its changes",
            sandbox->name);
    return shares_require_workspace(sandbox, error);
}

/* What names a sandbox in a journal. Allocated. */
static char *describe_owner(const struct sandbox *sandbox)
{
    return text_format("%s %s", sandbox->name, sandbox->identifier);
}

/* The journal is to stay if the disk is full, so that a later command tries again. */
static bool must_try_again(const struct runtime *runtime, const struct error *error)
{
    bool full = error->code == ENOSPC || error->code == EDQUOT;
    runtime_notify(runtime, "%s`cordon diff` will still show what was applied: %s",
                   full ? "until you make room, " : "", error->message);
    return full;
}

/* The sandbox is not locked, as its holder may be waiting for the lock that we hold. */
static bool note_recovered(struct runtime *runtime, const struct recovery *recovery,
                           struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_free char *name =
        text_format("%.*s", (int)strcspn(recovery->owner, " "), recovery->owner);
    if (!recovery->finished || !sandbox_open(&sandbox, runtime, name, SANDBOX_PEEK, error))
        return true;
    scoped_free char *owner = describe_owner(&sandbox);
    scoped_free char *path = entry_file(&sandbox.entry, FILE_REVIEW "/" FILE_RECOVERED);
    scoped_writer struct wire_writer kept = {0};
    wire_put_text_list(&kept, &recovery->kept);
    return !text_equal(owner, recovery->owner) ||
           files_replace(path, kept.data, kept.size, DURABILITY_POWER, error) ||
           error->code == ENOENT;
}

static bool recover(struct runtime *runtime, const char *directory, struct error *error)
{
    scoped(recovery_clear) struct recovery recovery = {0};
    if (!transaction_recover(directory, &recovery, error))
        return false;
    if (!recovery.workspace)
        return true;

    runtime_notify(runtime, "%s an interrupted apply in %s",
                   recovery.finished ? "finished" : "undid", recovery.workspace);
    for (size_t index = 0; index < recovery.kept.count; index++) {
        scoped_free char *path = path_printable(recovery.kept.items[index]);
        runtime_notify(runtime, "left %s alone, as it has changed since", path);
    }
    return (!note_recovered(runtime, &recovery, error) && must_try_again(runtime, error)) ||
           transaction_forget(directory, error);
}

/* Returns the lock, under which no journal is left. */
static int lock_and_recover(struct runtime *runtime, bool wait, struct error *error)
{
    scoped_free char *directory = store_path(runtime, SHELF_APPLYING, NULL);
    scoped_fd int lock = transaction_lock(directory, wait, error);
    return lock >= 0 && recover(runtime, directory, error) ? take_fd(&lock) : -1;
}

bool review_recover(struct runtime *runtime, struct error *error)
{
    scoped_fd int lock = lock_and_recover(runtime, false, error);
    return lock >= 0 || error->code == EWOULDBLOCK;
}

/* A person may take long over this, and the sandbox's commands need not wait for them. */
static bool choose_hunks(struct review *review, struct visit *visit,
                         const struct review_request *request, struct error *error)
{
    struct base *base = visit->branch->base;
    const struct item before = base->roots.base;
    sandbox_unlock(&visit->sandbox);
    if (!hunks_choose(&review->comparison, base->packer, request->choose, request->context,
                      error) ||
        (request->check_choice && !request->check_choice(request->context, error)) ||
        !sandbox_relock(&visit->sandbox, SANDBOX_CHANGE, error))
        return false;
    selection_mark(&visit->selection, &review->comparison);

    struct stat opened, present;
    if (!roots_read(base->packs, FILE_BASE, &base->roots, error))
        return false;
    return (fstat(packs_directory(base->packs), &opened) == 0 &&
            fstat(visit->sandbox.entry.lock, &present) == 0 && opened.st_ino == present.st_ino &&
            item_same(&before, &base->roots.base)) ||
           failure(error,
                   "nothing was applied, because %s was synced, applied or rolled back meanwhile; "
                   "try again",
                   visit->sandbox.name);
}

static bool select_changes(struct review *review, struct visit *visit,
                           const struct review_request *request, struct error *error)
{
    struct comparison *comparison = &review->comparison;
    if (request->choose && !request->shows_hunks && !shown_find(visit))
        return failure(error, "nothing was applied, because hunks are numbered by a diff, and none "
                              "is outstanding; ask for one first");
    if (!visit_read(visit, error) ||
        !(shown_find(visit) && !request->shows_hunks
              ? shown_select(visit, comparison, &review->unshown, error)
              : visit_compare(visit, &visit->branch->base->roots.guest, comparison, error)) ||
        !selection_check_paths(&visit->selection, comparison, error))
        return false;
    review->has_commits = visit_finds_commits(visit);
    if (request->choose && !choose_hunks(review, visit, request, error))
        return false;

    for (size_t index = 0; index < comparison->count && !request->conflict_markers; index++) {
        struct change *change = &comparison->changes[index];
        if (change->selected &&
            !text_merge_is_unresolved(&change->before, &change->after, &change->unresolved, error))
            return false;
    }
    return true;
}

/* What was shown has served once none of it is left to apply. */
static bool uses_up_shown(const struct comparison *comparison)
{
    for (size_t index = 0; index < comparison->count; index++) {
        const struct change *change = &comparison->changes[index];
        if (change->class == CHANGE_ORDINARY && !change_is_implied(change) &&
            (!change->selected || change->partial))
            return false;
    }
    return true;
}

static bool prepare_base(struct base *base, const struct comparison *comparison,
                         struct error *error)
{
    scoped_edits struct edits edits = {0};
    comparison_list_edits(comparison, &edits);
    base->roots.applying = base->roots.base;
    return edits_apply(&edits, base->packer, &base->roots.applying, error) &&
           base_write(base, DURABILITY_POWER, error);
}

static bool advance_base(struct visit *visit, const struct comparison *comparison,
                         struct error *error)
{
    struct base *base = visit->branch->base;
    scoped_text_list struct text_list paths = {0};
    for (size_t index = 0; index < comparison->count; index++) {
        if (comparison->changes[index].selected)
            text_list_add(&paths, comparison->changes[index].path);
    }
    roots_conclude_apply(&base->roots);
    if (uses_up_shown(comparison))
        base->roots.shown = (struct item){0};
    return read_through_accept(&visit->sandbox, base, &paths, error) &&
           base_write(base, DURABILITY_POWER, error);
}

bool review_apply(struct review *review, struct runtime *runtime,
                  const struct review_request *request, struct error *error)
{
    scoped_visit struct visit visit = VISIT_EMPTY;
    struct review_branch *branch = &review->branches[0];
    struct comparison *comparison = &review->comparison;
    if (!visit_begin(&visit, runtime, request->name, request, error) ||
        !check_applicable(&visit.sandbox, error) || !review_recover(runtime, error) ||
        !visit_open(&visit, branch, error) || !select_changes(review, &visit, request, error))
        return false;

    scoped_fd int lock = lock_and_recover(runtime, true, error);
    scoped_merge struct merge merge = visit_plan_merge(&visit, comparison);
    merge.packer = branch->base->packer;
    merge.manner = request->force              ? MERGE_BY_FORCE
                   : request->conflict_markers ? MERGE_WITH_MARKERS
                                               : MERGE_CAREFULLY;
    if (lock < 0 || !merge_run(&merge, error) ||
        !selection_check(comparison, request->name, merge.manner == MERGE_WITH_MARKERS, error) ||
        !lfs_replace_pointers(&merge.outcome, branch->destination, branch->base->packs,
                              &branch->base->roots.guest, error) ||
        !patch_measure(comparison, error))
        return false;
    for (size_t index = 0; index < comparison->count; index++)
        review->applied += comparison->changes[index].selected;

    scoped_free char *directory = store_path(runtime, SHELF_APPLYING, NULL);
    scoped_free char *owner = describe_owner(&visit.sandbox);
    if (!prepare_base(branch->base, comparison, error))
        return failure_within(error, "nothing was applied");
    if (!transaction_apply(directory, owner, branch->destination, &merge.outcome, error))
        return false;
    return (!advance_base(&visit, comparison, error) && must_try_again(runtime, error)) ||
           transaction_forget(directory, error) ||
           failure_within(error, "the changes were applied");
}

static bool check_commit_shown(const struct visit *visit, const char *git_branch,
                               struct error *error)
{
    const struct base *base = visit->branch->base;
    const struct roots *roots = &base->roots;
    const struct item *shown = roots->flags & ROOTS_SHOWN_IN_PART ? NULL : shown_find(visit);
    struct git_name now, then;
    if (!git_import_resolve(base->packs, &roots->base, &roots->guest, git_branch, &now))
        return failure(error,
                       "%s has no repository in /workspace, or no commit in it; apply its files "
                       "without --git-branch",
                       visit->sandbox.name);
    return !shown ||
           (git_import_resolve(base->packs, &roots->base, shown, git_branch, &then) &&
            text_equal(now.text, then.text)) ||
           shown_refuse(visit, "git's HEAD", error);
}

static json_t *describe_import(const struct git_import *import)
{
    scoped_free char *name = path_printable(import->branch);
    json_t *cautions = json_array();
    for (size_t index = 0; index < import->caution_count; index++) {
        scoped_free char *path = path_printable(import->cautions[index].path);
        json_array_append_new(cautions, json_pack("{ss ss}", "path", path, "caution",
                                                  import->cautions[index].hazard));
    }
    return json_pack("{ss sI sI sI so}", "branch", name, "commits",
                     (json_int_t)import->commit_count, "submodule_commits",
                     (json_int_t)import->submodule_commit_count, "lfs_objects",
                     (json_int_t)import->lfs_object_count, "cautions", cautions);
}

json_t *review_apply_commits(struct runtime *runtime, const struct review_request *request,
                             const char *git_branch, struct error *error)
{
    scoped(review_branch_clear) struct review_branch branch = {0};
    scoped_visit struct visit visit = VISIT_EMPTY;
    if (!visit_begin(&visit, runtime, request->name, request, error) ||
        !check_applicable(&visit.sandbox, error) || !visit_open(&visit, &branch, error) ||
        !visit_read(&visit, error) || !check_commit_shown(&visit, git_branch, error))
        return NULL;

    struct roots *roots = &branch.base->roots;
    scoped_free char *scratch = path_join(visit.directory, FILE_REVIEW_OBJECTS);
    scoped(git_import_clear) struct git_import import = {
        .packs = branch.base->packs,
        .base = roots->base,
        .guest = roots->guest,
        .workspace = branch.destination->path,
        .rules = branch.destination->rules,
        .scratch = scratch,
        .branch = git_branch,
        .force = request->force,
        .is_base_imported = roots->flags & ROOTS_IMPORTED,
        .expects_commits = visit_finds_commits(&visit),
    };
    if (!git_import_run(&import, error))
        return NULL;

    /* The commits are there whatever becomes of this: at worst the next ones need another diff. */
    struct error ignored;
    roots->shown = (struct item){0};
    base_write(branch.base, DURABILITY_POWER, &ignored);
    return describe_import(&import);
}
