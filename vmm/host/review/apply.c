/* Bringing a branch's files or commits to the host. */
#include <string.h>

#include "vmm/host/branch/dropped.h"
#include "vmm/host/grants/hidden_files.h"
#include "vmm/host/grants/shares.h"
#include "vmm/host/life/undo_budget.h"
#include "vmm/host/reader/reader.h"
#include "vmm/host/review/files/patch.h"
#include "vmm/host/review/files/text_merge.h"
#include "vmm/host/review/git/git_import.h"
#include "vmm/host/review/lfs_apply.h"
#include "vmm/host/review/relatives.h"
#include "vmm/host/review/shown.h"
#include "vmm/host/review/undo.h"
#include "vmm/host/review/writing.h"
#include "vmm/host/sandbox/audit.h"
#include "vmm/host/store/file_names.h"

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
    if (!reader_check(visit->branch->base->packs, error))
        return false;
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
        if (change->class == CHANGE_ORDINARY && !change_is_implied(change) && !change->spared &&
            (!change->selected || change->partial))
            return false;
    }
    return true;
}

static bool is_lost_edit(const struct change *change)
{
    return change->selected && change->conflict && change->settled;
}

static void tell(const struct visit *visit, const struct merge *merge)
{
    bool wrote = false;
    for (size_t index = 0; index < merge->outcome.count; index++)
        wrote |= merge->outcome.changes[index].selected;
    const char *harmless = wrote ? "only added files" : "changed none of your files";
    scoped_text_list struct text_list overruled = {0};
    for (size_t index = 0; merge->manner == MERGE_BY_FORCE && index < merge->changes->count;
         index++) {
        if (is_lost_edit(&merge->changes->changes[index]))
            text_list_add(&overruled, merge->changes->changes[index].path);
    }
    scoped_free char *files = merge_name_replaced(merge);
    scoped_free char *edits = dropped_name_paths(&overruled);
    scoped_free char *what =
        !edits ? text_format("%s%s", files ? "replaced or deleted " : harmless, files ?: "")
        : !files || text_equal(files, edits)
            ? text_format("dropped your edits to %s", edits)
            : text_format("replaced or deleted %s, and dropped your edits to %s", files, edits);
    runtime_notify(visit->sandbox.runtime, "the apply %s; `cordon undo` takes it back", what);
}

static bool write_changes(struct visit *visit, const struct merge *merge, bool forced,
                          struct undo_step *step, struct error *error)
{
    const struct comparison *comparison = merge->changes;
    struct base *base = visit->branch->base;
    scoped_edits struct edits edits = {0};
    scoped_text_list struct text_list paths = {0};
    for (size_t index = 0; index < comparison->count; index++) {
        if (comparison->changes[index].selected)
            text_list_add(&paths, comparison->changes[index].path);
    }
    struct writing writing = {
        .outcome = &merge->outcome,
        .next_base = base->roots.base,
        .next_shown = uses_up_shown(comparison) ? (struct item){0} : base->roots.shown,
        .paths = paths,
        .step = paths.count > 0 ? step : NULL,
    };
    comparison_list_edits(comparison, &edits);
    if (!edits_apply(&edits, base->packer, &writing.next_base, error) ||
        (writing.step && !undo_apply_prepare(step, visit, &writing, error)))
        return failure_within(error, "nothing was applied");
    if (!writing_run(visit, &writing, error))
        return false;
    if (writing.step) {
        audit_record(&visit->sandbox, "apply",
                     json_pack("{sI sb}", "changes", (json_int_t)paths.count, "force", forced));
        tell(visit, merge);
        undo_budget_enforce(visit->sandbox.runtime);
    }
    return true;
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

    scoped_fd int lock = writing_lock(runtime, true, error);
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

    scoped_undo_step struct undo_step step = UNDO_STEP_CLOSED;
    if ((request->git_directory && !hidden_files_distrust(&visit.sandbox, error)) ||
        !write_changes(&visit, &merge, request->force, &step, error))
        return false;
    close_fd(&lock);
    visit_release(&visit);
    if (step.entry.path)
        relatives_note_apply(&visit.sandbox, &step);
    return true;
}

static bool check_commit_shown(const struct visit *visit, const char *git_branch,
                               struct error *error)
{
    const struct base *base = visit->branch->base;
    const struct roots *roots = &base->roots;
    const struct item *shown = roots->flags & ROOTS_SHOWN_IN_PART ? NULL : shown_find(visit);
    struct git_name now, then;
    if (!git_import_resolve(base->packs, &roots->base, &roots->guest, git_branch, &now))
        return reader_check(base->packs, error) &&
               failure(error,
                       "%s has no repository in /workspace, or no commit in it; apply its files "
                       "without --git-branch",
                       visit->sandbox.name);
    return !shown ||
           (git_import_resolve(base->packs, &roots->base, shown, git_branch, &then) &&
            text_equal(now.text, then.text)) ||
           (reader_check(base->packs, error) && shown_refuse(visit, "git's HEAD", error));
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
        .classifier = tracking_classifier(branch.destination->tracking),
        .scratch = scratch,
        .branch = git_branch,
        .force = request->force,
        .is_base_imported = roots->flags & ROOTS_IMPORTED,
        .expects_commits = visit_finds_commits(&visit),
    };
    if (!hidden_files_distrust(&visit.sandbox, error) || !git_import_run(&import, error))
        return NULL;

    /* The commits are there whatever becomes of this: at worst the next ones need another diff. */
    struct error ignored;
    roots->shown = (struct item){0};
    base_write(branch.base, DURABILITY_POWER, &ignored);
    json_t *description = describe_import(&import);
    json_object_set_new(description, "crashed", json_boolean(roots->flags & ROOTS_CRASHED));
    audit_record(&visit.sandbox, "apply",
                 json_pack("{sO ss}", "branch", json_object_get(description, "branch"), "commit",
                           import.tip.text));
    undo_commits_note(&visit.sandbox, &import);
    return description;
}
