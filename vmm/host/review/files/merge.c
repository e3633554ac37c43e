#include "vmm/host/review/files/merge.h"

#include <stdlib.h>
#include <string.h>

#include "vmm/host/branch/dropped.h"
#include "vmm/host/review/files/hazard.h"
#include "vmm/host/review/files/text_merge.h"

/* A file that one side renamed and the other edited, or that both renamed alike. */
struct renaming {
    bool vacates;                   /* this deletion is the old name, whose edits have moved on */
    const struct change *origin;    /* this addition is the new name of that deletion */
    const struct version *moved_to; /* this edit goes to the target's new name for the file */
    const struct version *ancestor; /* of this addition, which the target has made too */
};

struct run {
    struct merge *merge;
    struct renaming *renamings; /* one for each change */
    struct comparison own_changes;
    bool knows_own_changes;
    struct rename_candidates added, own_added;
    struct rename_candidates clashing; /* additions at which the target has another file */
    bool knows_clashing;
    char *sound_parent; /* the directory that was last made sure of */
};

static void run_clear(struct run *run)
{
    free_pointer(&run->renamings);
    free_pointer(&run->sound_parent);
    comparison_clear(&run->own_changes);
    rename_candidates_clear(&run->added);
    rename_candidates_clear(&run->own_added);
    rename_candidates_clear(&run->clashing);
}

static bool observe(const struct run *run, const char *path, struct version *present,
                    struct error *error)
{
    const struct tree *guest = run->merge->guest;
    struct item item;
    if (!guest)
        return version_observe(present, run->merge->destination->root, path, error);
    if (!packs_find(guest->packs, &guest->root, path, &item, error))
        return false;
    *present = version_of_item(guest->packs, path, &item);
    return true;
}

/* What a guest reads through is the host's already. */
static bool is_live(const struct version *present)
{
    return present->packs && item_is_through(&present->item) && !S_ISDIR(present->mode);
}

static void emit(struct run *run, struct change *change, const struct version *present,
                 const struct version *result)
{
    struct change *step = comparison_add(&run->merge->outcome, present->path, present, result);
    step->selected = true;
    if (!run->merge->guest && !change->protection && !text_equal(step->path, change->path))
        change->protection = destination_protection(run->merge->destination, step);
}

/* The target may have deleted a directory in which the other side has put something. */
static bool provide_directory(struct run *run, struct change *change, const char *path,
                              struct error *error)
{
    const struct change *made = comparison_find(run->merge->changes, path);
    struct version present;
    if (!*path || text_equal(path, run->sound_parent) || (made && S_ISDIR(made->after.mode)))
        return true;
    if (!observe(run, path, &present, error))
        return false;
    change->occupied |= present.mode && !S_ISDIR(present.mode);
    if (!present.mode) {
        scoped_free char *parent = path_parent(path);
        struct version directory = version_absent(path);
        directory.mode = directory.item.mode = S_IFDIR | ACCESSPERMS;
        if (!provide_directory(run, change, parent, error))
            return false;
        if (!change->occupied)
            emit(run, change, &present, &directory);
    }
    if (!change->occupied) {
        free_pointer(&run->sound_parent);
        run->sound_parent = text_copy(path);
    }
    return true;
}

static bool put(struct run *run, struct change *change, const struct version *present,
                const struct version *result, struct error *error)
{
    scoped_free char *parent = present->mode ? NULL : path_parent(present->path);
    if (parent && !provide_directory(run, change, parent, error))
        return false;
    if (!change->occupied)
        emit(run, change, present, result);
    return true;
}

static bool conflict(struct run *run, struct change *change, const struct version *present,
                     struct error *error)
{
    change->conflict = change->unmarkable = true;
    change->settled = run->merge->manner == MERGE_BY_FORCE;
    return !change->settled || put(run, change, present, &change->after, error);
}

/* Three versions of a regular file, and what is where their merge belongs. */
struct trio {
    const struct version *ancestor, *ours, *theirs, *present;
};

static bool merge_texts(struct run *run, struct change *change, const struct trio *trio,
                        struct item *item, struct error *error)
{
    const struct merge *merge = run->merge;
    struct text_merge texts = {
        .ancestor = trio->ancestor,
        .ours = trio->ours,
        .theirs = trio->theirs,
        .our_label = merge->guest ? MARKER_SANDBOX : MARKER_HOST,
        .their_label = merge->guest ? MARKER_HOST : MARKER_SANDBOX,
        .favours_theirs = merge->manner == MERGE_BY_FORCE,
    };
    bool merged = text_merge_run(merge->changes->packs, &texts, error);
    scoped_writer struct wire_writer contents = texts.contents;
    if (!merged || texts.impossible)
        return merged && conflict(run, change, trio->present, error);

    change->shared = texts.shares_edits;
    change->redundant = texts.adds_nothing && trio->present == trio->ours &&
                        item_git_mode(item->mode) == version_git_mode(trio->ours) &&
                        text_equal(trio->ours->path, change->path);
    if (change->redundant)
        return true;
    change->conflict = texts.overlaps;
    change->settled = texts.overlaps && merge->manner != MERGE_CAREFULLY;
    if (!merge->packer || change->conflict != change->settled)
        return true;
    if (!packer_put_bytes(merge->packer, contents.data, contents.size, item, error))
        return false;
    const struct version result = version_of_item(packer_packs(merge->packer), change->path, item);
    return put(run, change, trio->present, &result, error);
}

static bool merge_files(struct run *run, struct change *change, const struct trio *trio,
                        struct error *error)
{
    const struct version *ancestor = trio->ancestor;
    bool ours_kept = false, theirs_kept = false, alike = false;
    if (!version_compare_contents(trio->ours, trio->theirs, &alike, error) ||
        (ancestor->mode &&
         !(version_compare_contents(ancestor, trio->ours, &ours_kept, error) &&
           version_compare_contents(ancestor, trio->theirs, &theirs_kept, error))))
        return false;

    bool mode_kept = version_git_mode(trio->theirs) == version_git_mode(ancestor);
    struct item item = {.mode =
                            (mode_kept ? trio->ours : trio->theirs)->mode & (S_IFMT | ACCESSPERMS)};
    if (!alike && !ours_kept && !theirs_kept)
        return merge_texts(run, change, trio, &item, error);
    if (!run->merge->packer)
        return true;

    uint32_t mode = item.mode;
    if (!version_store(alike || ours_kept ? trio->theirs : trio->ours, run->merge->packer, &item,
                       error))
        return false;
    item.mode = mode;
    const struct version result =
        version_of_item(packer_packs(run->merge->packer), change->path, &item);
    return put(run, change, trio->present, &result, error);
}

/* The edit lands at a path that the patch does not name, so that path is judged too. */
static void note_move(const struct run *run, struct change *change, const struct version *ours)
{
    const struct destination *destination = run->merge->destination;
    if (run->merge->guest)
        return;
    free(change->moved_to);
    change->moved_to = text_copy(ours->path);
    change->protection =
        change->protection ?: path_rules_match(destination->rules, PATH_RULE_PROTECT, ours->path);
    change->hazard =
        change->hazard
            ?: hazard_find(destination->root, ours->path, ours->mode, change->after.mode, NULL);
}

static bool merge_renamed(struct run *run, struct change *change, const struct version *present,
                          struct error *error)
{
    const struct renaming *renaming = &run->renamings[change - run->merge->changes->changes];
    const struct change *origin = renaming->origin ?: change;
    struct version ours;
    if (renaming->vacates)
        return put(run, change, present, &change->after, error);
    if (!observe(run, renaming->origin ? origin->path : renaming->moved_to->path, &ours, error))
        return false;
    if (!S_ISREG(ours.mode))
        return conflict(run, change, present, error);
    if (renaming->moved_to)
        note_move(run, change, &ours);
    const struct trio trio = {&origin->before, &ours, &change->after,
                              renaming->origin ? present : &ours};
    return merge_files(run, change, &trio, error);
}

/* For a change whose new version is no directory, where the target has none. */
static bool merge_leaf(struct run *run, struct change *change, const struct version *present,
                       struct error *error)
{
    const struct renaming *renaming = &run->renamings[change - run->merge->changes->changes];
    const struct version nothing = version_absent(change->path);
    const struct version *before = S_ISDIR(change->before.mode) ? &nothing : &change->before;
    if (renaming->vacates || renaming->origin || renaming->moved_to)
        return merge_renamed(run, change, present, error);
    if (!before->mode && !change->after.mode && !change->uncertain)
        return true;

    bool untouched = false;
    if (!version_compare(present, before, &untouched, error))
        return false;
    if (untouched && !change->uncertain)
        return put(run, change, present, &change->after, error);
    if (!version_compare(present, &change->after, &change->redundant, error))
        return false;
    change->shared = change->redundant && !change->uncertain;
    if (change->redundant)
        return true;
    /* A guest that has the base's version has not edited it, whichever it saw before. */
    if (untouched && run->merge->guest)
        return put(run, change, present, &change->after, error);
    if (!S_ISREG(present->mode) || !S_ISREG(change->after.mode))
        return conflict(run, change, present, error);
    const struct version *ancestor = S_ISREG(before->mode) ? before : renaming->ancestor;
    const struct trio trio = {ancestor && !change->uncertain ? ancestor : &nothing, present,
                              &change->after, present};
    return merge_files(run, change, &trio, error);
}

static bool merge_change(struct run *run, struct change *change, struct error *error);

static bool merge_each(struct run *run, struct change *first, size_t count, struct error *error)
{
    for (struct change *change = first; change < first + count; change += 1 + change->descendants) {
        if (!merge_change(run, change, error))
            return false;
    }
    return true;
}

/* Whether the steps from `first_step` on leave nothing in the target's directory. */
static bool is_emptied(const struct run *run, const struct version *directory, size_t first_step,
                       bool *emptied, struct error *error)
{
    const struct comparison *outcome = &run->merge->outcome;
    scoped_text_list struct text_list names = {0};
    size_t gone = 0, skipped = strlen(directory->path) + 1;
    if (!version_list(directory, &names, error))
        return false;
    for (size_t index = first_step; index < outcome->count; index++) {
        const struct change *step = &outcome->changes[index];
        gone += !step->after.mode && !strchr(step->path + skipped, '/');
    }
    /* What is read through goes with the host's, and the guest removes no directory that is not
     * empty. */
    for (size_t index = 0; directory->packs && index < names.count; index++) {
        struct item child;
        if (!packs_find(directory->packs, &directory->item, names.items[index], &child, error))
            return false;
        gone += item_is_through(&child) && !(child.flags & ITEM_GUEST);
    }
    *emptied = gone == names.count;
    return true;
}

static bool make_directory(struct run *run, struct change *change, const struct version *present,
                           struct error *error)
{
    bool untouched = !present->mode;
    change->redundant = S_ISDIR(present->mode);
    if (!untouched && !change->redundant && !change->uncertain &&
        !version_compare(present, &change->before, &untouched, error))
        return false;
    if (!change->redundant && !(untouched ? put(run, change, present, &change->after, error)
                                          : conflict(run, change, present, error)))
        return false;
    return change->occupied || change->conflict != change->settled ||
           merge_each(run, change + 1, change->descendants, error);
}

static bool merge_change(struct run *run, struct change *change, struct error *error)
{
    struct version present;
    size_t first_step = run->merge->outcome.count;
    if (!S_ISDIR(change->after.mode) && !merge_each(run, change + 1, change->descendants, error))
        return false;
    if (!change->selected)
        return true;
    if (!observe(run, change->path, &present, error))
        return false;

    change->redundant = is_live(&present) || (!present.mode && !change->after.mode);
    change->shared = change->redundant && !present.mode && !change->uncertain;
    if (change->redundant)
        return true;
    if (present.mode && !version_has_contents(&present) && !S_ISDIR(present.mode)) {
        change->occupied = change->after.mode != 0;
        return true;
    }
    if (S_ISDIR(change->after.mode))
        return make_directory(run, change, &present, error);
    if (!S_ISDIR(present.mode))
        return merge_leaf(run, change, &present, error);

    bool emptied = false;
    if (!change->after.mode && !S_ISDIR(change->before.mode))
        return true;
    if (!is_emptied(run, &present, first_step, &emptied, error))
        return false;
    change->occupied = !emptied && change->after.mode;
    return !emptied || put(run, change, &present, &change->after, error);
}

static bool is_addition(const struct change *change)
{
    return !change->before.mode && change->class == CHANGE_ORDINARY && !change->spared;
}

static bool gather_own_additions(struct run *run, struct error *error)
{
    const struct merge *merge = run->merge;
    if (run->knows_own_changes || !merge->list_own_changes)
        return true;
    run->knows_own_changes = true;
    if (!merge->list_own_changes(merge->context, &run->own_changes, error))
        return false;
    for (size_t index = 0; index < run->own_changes.count; index++) {
        const struct change *change = &run->own_changes.changes[index];
        if (is_addition(change) && !comparison_find(merge->changes, change->path))
            rename_candidates_add(&run->own_added, &change->after);
    }
    return true;
}

static bool gather_clashing_additions(struct run *run, struct error *error)
{
    const struct comparison *changes = run->merge->changes;
    for (size_t index = 0; !run->knows_clashing && index < changes->count; index++) {
        const struct change *change = &changes->changes[index];
        struct version present;
        bool alike = false;
        if (!change->selected || !is_addition(change) || !S_ISREG(change->after.mode))
            continue;
        if (!observe(run, change->path, &present, error))
            return false;
        if (!S_ISREG(present.mode) || is_live(&present))
            continue;
        if (!version_compare(&present, &change->after, &alike, error))
            return false;
        if (!alike)
            rename_candidates_add(&run->clashing, &change->after);
    }
    run->knows_clashing = true;
    return true;
}

/* For a file that neither side has any longer. */
static bool find_common_renaming(struct run *run, const struct change *change, struct error *error)
{
    const struct comparison *changes = run->merge->changes;
    scoped(rename_candidates_clear) struct rename_candidates own = {0};
    const struct version *added = NULL, *related = NULL;
    struct version at_new_name;
    if (!gather_clashing_additions(run, error) ||
        !rename_candidates_take(changes->packs, &run->clashing, &change->before, &added, error))
        return false;
    if (!added)
        return true;
    /* An unrelated file there would pass for an edit, and replace the renamed one unasked. */
    if (!observe(run, added->path, &at_new_name, error))
        return false;
    rename_candidates_add(&own, &at_new_name);
    if (!rename_candidates_take(changes->packs, &own, &change->before, &related, error))
        return false;
    if (related)
        run->renamings[comparison_find(changes, added->path) - changes->changes].ancestor =
            &change->before;
    return true;
}

static bool find_renaming(struct run *run, const struct change *change, struct error *error)
{
    const struct comparison *changes = run->merge->changes;
    struct renaming *renaming = &run->renamings[change - changes->changes];
    struct version present, at_new_name;
    const struct version *added = NULL;
    bool untouched = false;
    if (!observe(run, change->path, &present, error))
        return false;
    if (!present.mode && !change->after.mode)
        return find_common_renaming(run, change, error);
    if (!present.mode && S_ISREG(change->after.mode) && !is_live(&present))
        return gather_own_additions(run, error) &&
               rename_candidates_take(changes->packs, &run->own_added, &change->before,
                                      &renaming->moved_to, error);
    if (change->after.mode || !S_ISREG(present.mode) || is_live(&present))
        return true;

    if (!version_compare(&present, &change->before, &untouched, error) ||
        (!untouched &&
         !rename_candidates_take(changes->packs, &run->added, &change->before, &added, error)) ||
        (added && !observe(run, added->path, &at_new_name, error)))
        return false;
    if (added && !at_new_name.mode) {
        renaming->vacates = true;
        run->renamings[comparison_find(changes, added->path) - changes->changes].origin = change;
    }
    return true;
}

static bool find_renamings(struct run *run, struct error *error)
{
    const struct comparison *changes = run->merge->changes;
    for (size_t index = 0; index < changes->count; index++) {
        const struct change *change = &changes->changes[index];
        if (change->selected && is_addition(change))
            rename_candidates_add(&run->added, &change->after);
    }
    for (size_t index = 0; index < changes->count; index++) {
        const struct change *change = &changes->changes[index];
        if (change->selected && S_ISREG(change->before.mode) && change->before.packs &&
            !change->uncertain && change->class == CHANGE_ORDINARY &&
            !find_renaming(run, change, error))
            return false;
    }
    return true;
}

/* An edited file may go only once its edits have found their new place. */
static void keep_stranded_edits(struct run *run)
{
    struct comparison *changes = run->merge->changes;
    for (size_t index = 0; index < changes->count; index++) {
        const struct change *origin = run->renamings[index].origin;
        struct change *addition = &changes->changes[index];
        if (!origin || comparison_find(&run->merge->outcome, addition->path))
            continue;
        comparison_find(changes, origin->path)->conflict = true;
        scoped_free char *path = text_copy(origin->path);
        for (struct change *step; (step = comparison_find(&run->merge->outcome, path));) {
            step->selected = false;
            *(strrchr(path, '/') ?: path) = '\0';
        }
    }
}

bool merge_run(struct merge *merge, struct error *error)
{
    struct comparison *changes = merge->changes;
    scoped(run_clear) struct run run = {
        .merge = merge, .renamings = allocate(changes->count + 1, sizeof *run.renamings)};
    for (struct change *change = changes->changes; change < changes->changes + changes->count;
         change++) {
        change->redundant = change->shared = change->occupied = false;
        change->conflict = change->unmarkable = change->settled = false;
    }
    if (!find_renamings(&run, error) || !merge_each(&run, changes->changes, changes->count, error))
        return false;
    comparison_arrange(&merge->outcome);
    if (!merge->packer)
        return true;
    keep_stranded_edits(&run);
    return packer_flush(merge->packer, error);
}

char *merge_name_replaced(const struct merge *merge)
{
    scoped_text_list struct text_list paths = {0};
    for (size_t index = 0; index < merge->outcome.count; index++) {
        const struct change *step = &merge->outcome.changes[index];
        if (step->selected && version_has_contents(&step->before))
            text_list_add(&paths, step->path);
    }
    return dropped_name_paths(&paths);
}

void merge_clear(struct merge *merge)
{
    comparison_clear(&merge->outcome);
}
