#include "vmm/review/review.h"

#include <errno.h>
#include <string.h>

#include "vmm/review/classes.h"
#include "vmm/review/commits.h"
#include "vmm/review/patch.h"
#include "vmm/review/references.h"
#include "vmm/review/report.h"
#include "vmm/review/selection.h"
#include "vmm/review/shown.h"
#include "vmm/review/transaction.h"
#include "vmm/sandbox/branch.h"
#include "vmm/sandbox/share_rules.h"
#include "vmm/workspace/paths.h"
#include "vmm/workspace/repository.h"

#define SHELF_APPLYING "applying"

/* A sandbox that is ours alone, and what the request asks of its changes. */
struct visit {
    struct sandbox sandbox;
    char *directory; /* its FILE_REVIEW */
    struct selection selection;
};

#define VISIT_EMPTY ((struct visit){.sandbox = SANDBOX_CLOSED})

static void visit_end(struct visit *visit)
{
    if (visit->directory)
        shown_drop_spool(visit->directory);
    free_pointer(&visit->directory);
    text_list_clear(&visit->selection.paths);
    sandbox_close(&visit->sandbox);
}

static void gather_private_paths(const struct locations *locations, struct text_list *paths)
{
    share_rules_list_configuration(paths);
    text_list_add(paths, locations->home);
    text_list_add(paths, locations->resources);
    const char *const programs[] = {"../../cordon", "../../bin/cordon"};
    for (size_t index = 0; index < ARRAY_LENGTH(programs); index++) {
        scoped_free char *path = path_join(locations->resources, programs[index]);
        struct stat status;
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
            text_list_add(paths, path);
    }
}

static struct destination *open_destination(const struct sandbox *sandbox, struct error *error)
{
    const char *workspace = sandbox->specification.workspace;
    scoped_repository_facts struct repository_facts facts = {0};
    scoped_path_rule_lists struct path_rule_lists rules = {0};
    if (!repository_inspect(workspace, &facts, error) ||
        !share_rules_for_writing(&sandbox->specification, workspace, &facts, &rules, error))
        return NULL;
    scoped_text_list struct text_list private_paths = {0};
    gather_private_paths(&sandbox->runtime->locations, &private_paths);
    scoped_free char *frozen = branch_frozen_path(sandbox);
    scoped_free char *baseline = entry_file(&sandbox->entry, FILE_BASELINE);
    scoped_free char *created = entry_file(&sandbox->entry, FILE_REVIEW "/created");
    struct destination_description description = {
        sandbox->specification.workspace, frozen, baseline, created, &rules, &private_paths};
    return destination_open(&description, error);
}

static bool visit_begin(struct visit *visit, struct runtime *runtime, const char *name,
                        const struct review_request *request, struct error *error)
{
    if (!sandbox_open(&visit->sandbox, runtime, name, SANDBOX_CHANGE, error) ||
        !branch_check(&visit->sandbox, error))
        return false;
    const char *workspace = visit->sandbox.specification.workspace;
    if (!workspace)
        return failure(error, "%s has no directory on this host; create it with --workspace", name);
    visit->directory = entry_file(&visit->sandbox.entry, FILE_REVIEW);
    visit->selection.ignored = request->ignored;
    visit->selection.git_directory = request->git_directory;
    for (size_t index = 0; index < request->paths.count; index++) {
        if (!selection_add_path(&visit->selection, workspace, request->paths.items[index], error))
            return false;
    }
    return true;
}

static bool check_applicable(const struct sandbox *sandbox, struct error *error)
{
    return !specification_is_read_only(&sandbox->specification) ||
           failure(error,
                   "%s is a read-only fork, so nothing of it can be applied; `cordon diff` still "
                   "shows its changes",
                   sandbox->name);
}

static bool export_changes(struct visit *visit, struct changeset *changeset, struct error *error)
{
    scoped_fd int spool = shown_open_spool(visit->directory, error);
    return spool >= 0 && branch_export(&visit->sandbox, spool, error) &&
           changeset_load(changeset, spool, error);
}

/* The baseline is read last, as exporting can add to it. */
static bool read_branch(struct visit *visit, struct review_branch *branch, struct error *error)
{
    return export_changes(visit, &branch->changeset, error) &&
           (branch->destination = open_destination(&visit->sandbox, error));
}

static bool compare(struct comparison *comparison, const struct destination *destination,
                    const struct changeset *changeset, struct error *error)
{
    if (!comparison_make(comparison, destination, changeset, error))
        return false;
    classes_assign(comparison, destination);
    return true;
}

static bool examine(struct review *review, struct visit *visit, struct error *error)
{
    struct review_branch *branch = &review->branches[0];
    if (!read_branch(visit, branch, error) ||
        !compare(&review->comparison, branch->destination, &branch->changeset, error))
        return false;
    selection_mark(&visit->selection, &review->comparison);
    review->has_commits = references_are_ahead(branch->destination, &branch->changeset);
    return true;
}

void review_clear(struct review *review)
{
    comparison_clear(&review->comparison);
    text_list_clear(&review->applied);
    for (size_t index = 0; index < ARRAY_LENGTH(review->branches); index++) {
        comparison_clear(&review->branches[index].comparison);
        changeset_clear(&review->branches[index].changeset);
        destination_cleanup(&review->branches[index].destination);
    }
    *review = (struct review){0};
}

bool review_show(struct review *review, struct runtime *runtime,
                 const struct review_request *request, struct error *error)
{
    scoped(visit_end) struct visit visit = VISIT_EMPTY;
    return visit_begin(&visit, runtime, request->name, request, error) &&
           examine(review, &visit, error) &&
           (request->aside || shown_keep(visit.directory, &review->comparison, error));
}

bool review_compare(struct review *review, struct runtime *runtime,
                    const struct review_request *request, const char *other, struct error *error)
{
    struct review_branch *branches = review->branches;
    for (size_t index = 0; index < 2; index++) {
        scoped(visit_end) struct visit visit = VISIT_EMPTY;
        struct review_branch *branch = &branches[index];
        if (!visit_begin(&visit, runtime, index ? other : request->name, request, error) ||
            !read_branch(&visit, branch, error) ||
            !comparison_make(&branch->comparison, branch->destination, &branch->changeset, error))
            return false;
    }
    if (!text_equal(branches[0].destination->path, branches[1].destination->path))
        return failure(error, "%s and %s branch different directories; look at each by itself",
                       request->name, other);
    if (!comparison_between(&review->comparison, &branches[0].comparison, &branches[1].comparison,
                            error))
        return false;
    classes_assign(&review->comparison, branches[0].destination);
    struct selection selection = {.ignored = request->ignored,
                                  .git_directory = request->git_directory};
    selection_mark(&selection, &review->comparison);
    return true;
}

/* False if the disk is full. The journal is then to stay, so that a later command tries again. */
static bool note_applied(struct sandbox *sandbox, const struct text_list *paths)
{
    struct error error;
    if (paths->count == 0 || branch_note_applied(sandbox, paths, &error))
        return true;
    bool full = error.code == ENOSPC || error.code == EDQUOT;
    runtime_notify(sandbox->runtime, "%slater changes to these files will look like conflicts: %s",
                   full ? "until you make room, " : "", error.message);
    return !full;
}

/* What names a sandbox in a journal. Allocated. */
static char *describe_owner(const struct sandbox *sandbox)
{
    return text_format("%s %s", sandbox->name, sandbox->identifier);
}

/* The sandbox is not locked, as its holder may be waiting for the lock that we hold. */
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
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_free char *name = text_format("%.*s", (int)strcspn(recovery.owner, " "), recovery.owner);
    struct error gone;
    if (sandbox_open(&sandbox, runtime, name, SANDBOX_PEEK, &gone)) {
        scoped_free char *owner = describe_owner(&sandbox);
        if (text_equal(owner, recovery.owner) && !note_applied(&sandbox, &recovery.applied))
            return true;
    }
    return transaction_forget(directory, error);
}

bool review_recover(struct runtime *runtime, struct error *error)
{
    scoped_free char *directory = store_path(runtime, SHELF_APPLYING, NULL);
    scoped_fd int lock = transaction_lock(directory, false, error);
    return lock < 0 ? error->code == EWOULDBLOCK : recover(runtime, directory, error);
}

static bool not_as_shown(const struct visit *visit, const char *what, struct error *error)
{
    scoped_free char *printable = path_printable(what);
    const char *name = visit->sandbox.name;
    return failure(error,
                   "nothing was applied, because %s has changed since its last diff (%.200s); "
                   "look at `cordon diff %s` again",
                   name, printable, name);
}

/* Selects from the changeset as it was shown, and fails unless the present one comes to the same.
 */
static bool select_as_shown(struct review *review, const struct visit *visit, struct error *error)
{
    struct review_branch *present = &review->branches[0];
    struct comparison *shown = &review->comparison;
    scoped_text_list struct text_list unseen = {0};
    if (!compare(shown, present->destination, &review->branches[1].changeset, error) ||
        !compare(&present->comparison, present->destination, &present->changeset, error) ||
        !shown_restore_classes(visit->directory, shown, &unseen, error) ||
        !shown_restore_classes(visit->directory, &present->comparison, &unseen, error))
        return false;
    selection_mark(&visit->selection, shown);
    selection_mark(&visit->selection, &present->comparison);
    const char *path = NULL;
    if (!selection_find_difference(shown, &present->comparison, &path, error))
        return false;
    for (size_t index = 0; !path && index < unseen.count; index++) {
        const struct change *change = comparison_find(shown, unseen.items[index]);
        if (change && change->selected && !change_is_implied(change))
            path = change->path;
    }
    return !path || not_as_shown(visit, path, error);
}

static bool select_for_apply(struct review *review, const struct visit *visit, struct error *error)
{
    const struct review_branch *present = &review->branches[0];
    struct changeset *shown = &review->branches[1].changeset;
    review->has_commits = references_are_ahead(present->destination, &present->changeset);
    if (!shown_load(visit->directory, shown, error))
        return false;
    if (shown->mapping)
        return select_as_shown(review, visit, error);
    if (!compare(&review->comparison, present->destination, &present->changeset, error))
        return false;
    selection_mark(&visit->selection, &review->comparison);
    return true;
}

static bool list_paths(struct review *review, struct error *error)
{
    scoped_text_list struct text_list created = {0};
    for (size_t index = 0; index < review->comparison.count; index++) {
        const struct change *change = &review->comparison.changes[index];
        if (change->selected)
            text_list_add(&review->applied, change->path);
        if (change->selected && !change->before.mode)
            text_list_add(&created, change->path);
    }
    return destination_note_created(review->branches[0].destination, &created, error);
}

bool review_apply(struct review *review, struct runtime *runtime,
                  const struct review_request *request, struct error *error)
{
    scoped(visit_end) struct visit visit = VISIT_EMPTY;
    struct review_branch *present = &review->branches[0];
    if (!visit_begin(&visit, runtime, request->name, request, error) ||
        !check_applicable(&visit.sandbox, error) ||
        !export_changes(&visit, &present->changeset, error))
        return false;
    scoped_free char *directory = store_path(runtime, SHELF_APPLYING, NULL);
    scoped_free char *owner = describe_owner(&visit.sandbox);
    scoped_fd int lock = transaction_lock(directory, true, error);
    struct comparison *comparison = &review->comparison;
    if (lock < 0 || !recover(runtime, directory, error) ||
        !(present->destination = open_destination(&visit.sandbox, error)) ||
        !select_for_apply(review, &visit, error) ||
        !selection_check(&visit.selection, comparison, request->force, error) ||
        !patch_measure(comparison, error) || !list_paths(review, error) ||
        !transaction_apply(directory, owner, present->destination, comparison, error))
        return false;
    return !note_applied(&visit.sandbox, &review->applied) ||
           transaction_forget(directory, error) ||
           failure_within(error, "the changes were applied");
}

bool review_apply_commits(struct runtime *runtime, const struct review_request *request,
                          const char *git_branch, size_t *count, struct error *error)
{
    scoped(visit_end) struct visit visit = VISIT_EMPTY;
    scoped_review struct review review = {0};
    struct review_branch *present = &review.branches[0];
    struct changeset *shown = &review.branches[1].changeset;
    if (!visit_begin(&visit, runtime, request->name, request, error) ||
        !check_applicable(&visit.sandbox, error) || !read_branch(&visit, present, error) ||
        !shown_load(visit.directory, shown, error))
        return false;
    scoped_free char *scratch = path_join(visit.directory, FILE_REVIEW_OBJECTS);
    struct commit_import import = {
        .branch = git_branch, .force = request->force, .scratch = scratch};
    if (!references_find_head(present->destination, &present->changeset, &import.head))
        return failure(error,
                       "%s has no commit at HEAD in /workspace/.git; commit there, or apply "
                       "its files without --git-branch",
                       request->name);
    git_oid shown_head;
    if (shown->mapping && !(references_find_head(present->destination, shown, &shown_head) &&
                            git_oid_equal(&shown_head, &import.head)))
        return not_as_shown(&visit, "git's HEAD", error);
    bool imported = commits_import(&import, present->destination, &present->changeset, error);
    *count = import.commit_count;
    return imported;
}

/* Nothing brings over the commits of a submodule or a nested repository but --git-dir. */
static bool moves_inner_branch(const struct change *change)
{
    return change->class == CHANGE_IN_GIT_DIRECTORY && S_ISREG(change->after.mode) &&
           strstr(change->path, "/refs/heads/") && !strstr(change->path, "/logs/refs/") &&
           !text_starts_with(change->path, ".git/refs/");
}

bool review_find_unapplied(struct runtime *runtime, const char *name, bool *unapplied,
                           struct error *error)
{
    *unapplied = false;
    {
        scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
        if (!sandbox_open(&sandbox, runtime, name, SANDBOX_USE, error))
            return false;
        if (!branch_may_have_changes(&sandbox))
            return true;
    }
    scoped(visit_end) struct visit visit = VISIT_EMPTY;
    scoped_review struct review review = {0};
    if (!visit_begin(&visit, runtime, name, &(struct review_request){0}, error) ||
        !examine(&review, &visit, error))
        return false;
    *unapplied = review.has_commits;
    for (size_t index = 0; index < review.comparison.count; index++) {
        const struct change *change = &review.comparison.changes[index];
        *unapplied |= change->selected || moves_inner_branch(change);
    }
    return true;
}

json_t *review_describe(const struct review *review, bool with_patches, struct error *error)
{
    json_t *description = report_describe(&review->comparison, with_patches, error);
    if (description)
        json_object_set_new(description, "commits", json_boolean(review->has_commits));
    return description;
}
