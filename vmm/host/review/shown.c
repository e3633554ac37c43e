#include "vmm/host/review/shown.h"
#include "vmm/host/branch/doubts.h"
#include "vmm/host/store/file_names.h"

#include <string.h>

enum {
    PATHS_SIZE_LIMIT = 1 << 30
};

const struct item *shown_find(const struct visit *visit)
{
    const struct item *shown = &visit->branch->base->roots.shown;
    scoped_free char *paths = path_join(visit->directory, FILE_REVIEW_PATHS);
    return shown->mode && files_exist(paths) ? shown : NULL;
}

static bool write_paths(const struct visit *visit, const struct comparison *comparison,
                        struct error *error)
{
    scoped_writer struct wire_writer bytes = {0};
    for (size_t index = 0; index < comparison->count; index++) {
        if (comparison->changes[index].class == CHANGE_ORDINARY)
            wire_put_text(&bytes, comparison->changes[index].path);
    }
    scoped_free char *paths = path_join(visit->directory, FILE_REVIEW_PATHS);
    return files_replace(paths, bytes.data, bytes.size, DURABILITY_PROCESS, error);
}

/* With one version of each file, or the guest could show one and have the other applied. */
static bool find_displayed(const struct visit *visit, struct item *tree, struct error *error)
{
    struct base *base = visit->branch->base;
    scoped_edits struct edits edits = {0};
    *tree = base->roots.guest;
    if (!doubts_of(base->packs, tree).mode)
        return true;
    edits_add(&edits, DOUBTS_DIRECTORY, &(struct item){0});
    return doubts_accept(base->packer, visit->selection.doubtful ? NULL : &base->roots.base, tree,
                         error) &&
           edits_apply(&edits, base->packer, tree, error);
}

/* Looking closer at one file takes nothing away from what an earlier diff showed. */
static bool keep_part(struct visit *visit, const struct item *displayed, struct error *error)
{
    struct base *base = visit->branch->base;
    struct roots *roots = &base->roots;
    const struct text_list *paths = &visit->selection.paths;
    scoped_edits struct edits edits = {0};
    if (!shown_find(visit)) {
        roots->shown = roots->base;
        roots->flags |= ROOTS_SHOWN_IN_PART;
    }
    for (size_t index = 0; index < paths->count; index++) {
        struct item item;
        if (!packs_find(base->packs, displayed, paths->items[index], &item, error))
            return false;
        edits_add(&edits, paths->items[index], &item);
    }
    scoped_comparison struct comparison all = {0};
    return edits_apply(&edits, base->packer, &roots->shown, error) &&
           visit_compare(visit, &roots->shown, &all, error) && write_paths(visit, &all, error);
}

bool shown_keep(struct visit *visit, const struct comparison *comparison, struct error *error)
{
    struct base *base = visit->branch->base;
    const struct roots before = base->roots;
    const struct text_list *paths = &visit->selection.paths;
    bool whole = paths->count == 0 || text_list_contains(paths, "");
    struct item displayed;
    if (!find_displayed(visit, &displayed, error))
        return false;
    if (whole) {
        base->roots.shown = displayed;
        base->roots.flags &= ~ROOTS_SHOWN_IN_PART;
    }
    return (whole ? write_paths(visit, comparison, error) : keep_part(visit, &displayed, error)) &&
           (memcmp(&before, &base->roots, sizeof before) == 0 ||
            base_write(base, DURABILITY_POWER, error));
}

/*
 * Ignore rules may have changed since, perhaps by a partial apply. Makes ordinary again what was
 * ordinary then, and adds to `unseen`, in order, what is ordinary only now.
 */
static bool restore_classes(const struct visit *visit, struct comparison *comparison,
                            struct text_list *unseen, struct error *error)
{
    scoped_free char *path = path_join(visit->directory, FILE_REVIEW_PATHS);
    scoped_writer struct wire_writer bytes = {0};
    if (!files_read(path, PATHS_SIZE_LIMIT, &bytes, error))
        return false;

    struct wire_reader reader = wire_reader_of(bytes.data, bytes.size);
    const char *seen = "";
    for (size_t index = 0; index < comparison->count; index++) {
        struct change *change = &comparison->changes[index];
        while (path_compare(seen, change->path) < 0 && reader.size > 0 && !reader.failed)
            seen = wire_get_text(&reader);
        if (text_equal(seen, change->path))
            change->class = CHANGE_ORDINARY;
        else if (change->class == CHANGE_ORDINARY)
            text_list_add(unseen, change->path);
    }
    selection_mark(&visit->selection, comparison);
    return true;
}

bool shown_refuse(const struct visit *visit, const char *what, struct error *error)
{
    scoped_free char *printable = path_printable(what);
    const char *name = visit->sandbox.name;
    return failure(error,
                   "nothing was applied, because %s has changed since its last diff (%.200s); "
                   "look at `cordon diff %s%s` again",
                   name, printable, name, visit->selection.doubtful ? " --doubtful" : "");
}

static size_t decline_unshown(const struct visit *visit, struct comparison *present,
                              const struct comparison *shown)
{
    size_t count = 0;
    for (size_t index = 0; index < present->count; index++) {
        struct change *change = &present->changes[index];
        change->declined = !comparison_find(shown, change->path);
        count += change->declined && change->selected && !change_is_implied(change);
    }
    selection_mark(&visit->selection, present);
    return count;
}

bool shown_select(struct visit *visit, struct comparison *shown, size_t *unshown,
                  struct error *error)
{
    const struct roots *roots = &visit->branch->base->roots;
    scoped_comparison struct comparison present = {0};
    scoped_text_list struct text_list unseen = {0};
    if (!visit_compare(visit, &roots->shown, shown, error) ||
        !visit_compare(visit, &roots->guest, &present, error) ||
        !restore_classes(visit, shown, &unseen, error) ||
        !restore_classes(visit, &present, &unseen, error))
        return false;
    text_list_extend(&shown->doubtful, &present.doubtful);
    if ((roots->flags & ROOTS_SHOWN_IN_PART) && visit->selection.paths.count == 0)
        *unshown = decline_unshown(visit, &present, shown);

    const char *path = NULL;
    if (!selection_find_difference(shown, &present, &path, error))
        return false;
    for (size_t index = 0; !path && index < unseen.count; index++) {
        const struct change *change = comparison_find(shown, unseen.items[index]);
        if (change && change->selected && !change_is_implied(change))
            path = change->path;
    }
    return !path || shown_refuse(visit, path, error);
}
