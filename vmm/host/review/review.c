/* Looking at a branch. Applying it is in apply.c, and syncing it in sync.c. */
#include "vmm/host/review/review.h"

#include "vmm/host/reader/reader.h"
#include "vmm/host/review/files/classes.h"
#include "vmm/host/review/files/patch.h"
#include "vmm/host/review/files/report.h"
#include "vmm/host/review/shown.h"
#include "vmm/host/review/visit.h"
#include <sys/param.h>

void review_clear(struct review *review)
{
    comparison_clear(&review->comparison);
    for (size_t index = 0; index < ARRAY_LENGTH(review->branches); index++)
        review_branch_clear(&review->branches[index]);
    *review = (struct review){0};
}

/* The merge is only tried, to learn what would conflict. */
static bool examine(struct review *review, struct visit *visit, struct error *error)
{
    struct review_branch *branch = &review->branches[0];
    if (!visit_open(visit, branch, error) || !visit_read(visit, error) ||
        !visit_compare(visit, &branch->base->roots.guest, &review->comparison, error))
        return false;
    review->has_commits = visit_finds_commits(visit);
    scoped_merge struct merge merge = visit_plan_merge(visit, &review->comparison);
    return reader_check(branch->base->packs, error) &&
           (!branch->destination->path || merge_run(&merge, error));
}

bool review_show(struct review *review, struct runtime *runtime,
                 const struct review_request *request, struct error *error)
{
    scoped_visit struct visit visit = VISIT_EMPTY;
    return visit_begin_looking(&visit, runtime, request->name, request, error) &&
           examine(review, &visit, error) &&
           (request->aside || visit.edits.path || shown_keep(&visit, &review->comparison, error));
}

static bool compare_guests(struct review *review, struct destination *destination,
                           const struct tree trees[static 2], const struct selection *selection,
                           struct error *error)
{
    if (!comparison_make(&review->comparison, COMPARE_GUESTS, destination, &trees[0], &trees[1],
                         error))
        return false;
    classes_assign(&review->comparison, destination);
    selection_mark(selection, &review->comparison);
    return true;
}

bool review_compare(struct review *review, struct runtime *runtime,
                    const struct review_request *request, const char *other, struct error *error)
{
    struct tree trees[2];
    scoped_text_list struct text_list workspaces = {0};
    scoped_text_list struct text_list paths = {0};
    for (size_t index = 0; index < 2; index++) {
        scoped_visit struct visit visit = VISIT_EMPTY;
        struct review_branch *branch = &review->branches[index];
        if (!visit_begin_looking(&visit, runtime, index ? other : request->name, request, error) ||
            !visit_open(&visit, branch, error) || !visit_read(&visit, error))
            return false;
        trees[index] = visit_tree(&visit, &branch->base->roots.guest);
        if (request->doubtful &&
            !doubts_accept(branch->base->packer, NULL, &trees[index].root, error))
            return false;
        review->comparison.crashed |= branch->base->roots.flags & ROOTS_CRASHED;
        text_list_add(&workspaces, visit.sandbox.specification.workspace);
        text_list_extend_missing(&paths, &visit.selection.paths);
    }
    if (!text_equal(workspaces.items[0], workspaces.items[1]))
        return failure(error, "%s and %s branch different directories; look at each by itself",
                       request->name, other);

    /* What either may not see is not shown. */
    struct destination *destination = review->branches[0].destination;
    destination->other_rules = review->branches[1].destination->rules;
    const struct selection selection = {
        .ignored = request->ignored, .git_directory = request->git_directory, .paths = paths};
    return compare_guests(review, destination, trees, &selection, error);
}

bool review_read(struct review *review, struct runtime *runtime, const char *name,
                 struct error *error)
{
    scoped_visit struct visit visit = VISIT_EMPTY;
    return visit_begin(&visit, runtime, name, &(struct review_request){0}, error) &&
           visit_open(&visit, &review->branches[0], error) && visit_read(&visit, error);
}

bool review_compare_with_earlier(struct review *review, const struct review *earlier,
                                 struct error *error)
{
    const struct base *before = earlier->branches[0].base, *after = review->branches[0].base;
    const struct tree trees[] = {{before->packs, before->roots.guest},
                                 {after->packs, after->roots.guest}};
    return compare_guests(review, review->branches[0].destination, trees, &(struct selection){0},
                          error);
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

    scoped_review struct review review = {0};
    scoped_visit struct visit visit = VISIT_EMPTY;
    if (!visit_begin(&visit, runtime, name, &(struct review_request){0}, error) ||
        !examine(&review, &visit, error))
        return false;
    *unapplied = review.has_commits || review.comparison.doubtful.count > 0;
    for (size_t index = 0; index < review.comparison.count; index++) {
        const struct change *change = &review.comparison.changes[index];
        *unapplied |= change->selected && !change->redundant && !change_is_implied(change);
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

struct review *review_create(void)
{
    return allocate(1, sizeof(struct review));
}

void review_destroy(struct review *review)
{
    review_clear(review);
    free(review);
}

const struct comparison *review_comparison(const struct review *review)
{
    return &review->comparison;
}

struct review_tally review_count(const struct review *review)
{
    struct review_tally tally = {
        .has_commits = review->has_commits, .applied = review->applied, .unshown = review->unshown};
    for (size_t index = 0; index < review->comparison.count; index++) {
        const struct change *change = &review->comparison.changes[index];
        if (change->selected)
            tally.bytes +=
                MIN(change->before.size, UINT32_MAX) + MIN(change->after.size, UINT32_MAX);
        if (change_is_listed(change)) {
            tally.files++;
            tally.insertions += change->insertions;
            tally.deletions += change->deletions;
        }
    }
    return tally;
}

bool review_measure(struct review *review, struct error *error)
{
    return patch_measure(&review->comparison, error);
}
