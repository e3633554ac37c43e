#include "vmm/host/review/files/comparison.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/host/review/files/hazard.h"

struct walk {
    struct comparison *comparison;
    enum comparison_kind kind;
    struct destination *destination;
    struct packs *first_packs, *second_packs;
};

struct change *comparison_add(struct comparison *comparison, const char *path,
                              const struct version *before, const struct version *after)
{
    struct change *change = array_append(comparison->changes, comparison->count);
    *change = (struct change){.path = text_copy(path), .before = *before, .after = *after};
    change->before.path = change->after.path = change->path;
    return change;
}

static bool add_change(struct walk *walk, const struct version *before, const struct version *after,
                       bool uncertain, struct error *error)
{
    struct change *change = comparison_add(walk->comparison, before->path, before, after);
    change->uncertain = uncertain;
    if (walk->kind == COMPARE_BASE_WITH_HOST || walk->kind == COMPARE_FOR_UNDO)
        return true;

    scoped_writer struct wire_writer target = {0};
    if (S_ISLNK(after->mode) && !version_load(after, &target, error))
        return false;
    change->protection = destination_protection(walk->destination, change);
    change->hazard = hazard_find(walk->destination->root, change->path, before->mode, after->mode,
                                 (const char *)target.data);
    return true;
}

/* The host decides what is there, with no word from the tree on any of it. */
static bool is_live(const struct item *item)
{
    return item_is_through(item) &&
           !(S_ISDIR(item->mode) && (item->size > 0 || (item->flags & ITEM_GUEST)));
}

/* One side of a path. */
struct side {
    struct item item;
    struct version version;
    bool seen; /* of the host's: the guest may know of it */
};

static bool resolve(struct walk *walk, struct packs *packs, const char *path, struct side *side,
                    struct error *error)
{
    side->version = version_of_item(packs, path, &side->item);
    side->seen = true;
    if (is_live(&side->item) && destination_hides(walk->destination, path)) {
        side->version = version_absent(path);
        return true;
    }
    return !is_live(&side->item) ||
           (version_observe(&side->version, walk->destination->root, path, error) &&
            destination_was_seen(walk->destination, path, &side->seen, error));
}

static bool compare(struct walk *walk, const char *path, struct side *first, struct side *second,
                    struct error *error);

static bool compare_child(struct walk *walk, const char *directory, const char *name,
                          const struct side *parents[2], const struct item *items[2],
                          struct error *error)
{
    struct side sides[2];
    for (size_t index = 0; index < 2; index++) {
        bool through =
            item_is_through(&parents[index]->item) && S_ISDIR(parents[index]->version.mode);
        sides[index] = (struct side){.item = {.flags = through ? ITEM_THROUGH : 0}};
        if (items[index])
            sides[index].item = *items[index];
    }
    bool went_with_directory =
        !S_ISDIR(parents[1]->item.mode) || (parents[1]->item.flags & ITEM_OPAQUE);
    if (walk->kind == COMPARE_BASE_WITH_GUEST && (sides[0].item.flags & ITEM_UNSEEN) &&
        went_with_directory && !item_same(&sides[0].item, &sides[1].item))
        sides[0].item = (struct item){0};
    if (item_same(&sides[0].item, &sides[1].item))
        return true;
    scoped_free char *path = path_join(directory, name);
    return strlen(path) >= PATH_MAX || compare(walk, path, &sides[0], &sides[1], error);
}

/* Where only one side reads a directory through, the host's own entries differ too. */
static bool compare_unlisted(struct walk *walk, const char *path, const struct side *sides[2],
                             const struct listing_pair *pair, struct error *error)
{
    bool first_is_open = item_is_through(&sides[0]->item);
    if (first_is_open == item_is_through(&sides[1]->item) || walk->kind == COMPARE_BASE_WITH_HOST ||
        (walk->kind == COMPARE_BASE_WITH_GUEST && !first_is_open))
        return true;

    struct version host;
    scoped_text_list struct text_list names = {0};
    if (!version_observe(&host, walk->destination->root, path, error) ||
        (S_ISDIR(host.mode) && !version_list(&host, &names, error)))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        if (!listing_find(&pair->first, name) && !listing_find(&pair->second, name) &&
            !compare_child(walk, path, name, sides, (const struct item *[2]){0}, error))
            return false;
    }
    return true;
}

static bool compare_children(struct walk *walk, const char *path, const struct side *first,
                             const struct side *second, struct error *error)
{
    const struct side *sides[] = {first, second};
    const struct item *items[2];
    struct listing_pair pair = {0};
    if (!packs_list(walk->first_packs, &first->item, &pair.first, error) ||
        !packs_list(walk->second_packs, &second->item, &pair.second, error))
        return false;
    for (const char *name; (name = listing_pair_next(&pair, &items[0], &items[1]));) {
        if (!compare_child(walk, path, name, sides, items, error))
            return false;
    }
    return compare_unlisted(walk, path, sides, &pair, error);
}

static bool count_withheld(void *context, const char *path, const struct item *item,
                           struct error *error)
{
    (void)path, (void)error;
    *(size_t *)context += (item->flags & ITEM_GUEST) && !S_ISDIR(item->mode);
    return true;
}

static bool list_doubtful(void *context, const char *path, const struct item *item,
                          struct error *error)
{
    struct walk *walk = context;
    bool withheld = S_ISDIR(item->mode);
    if (!withheld && !destination_withholds(walk->destination, path, &withheld, error))
        return false;
    if (!withheld)
        text_list_add(&walk->comparison->doubtful, path);
    return true;
}

static bool is_passed_over(const struct walk *walk, const char *path, const struct side *first,
                           const struct side *second)
{
    if (walk->kind == COMPARE_BASE_WITH_HOST)
        return is_live(&first->item) || is_live(&second->item) ||
               text_equal(path_last_name(path), ".git");
    return is_live(&second->item) &&
           (walk->kind == COMPARE_BASE_WITH_GUEST || is_live(&first->item));
}

static bool compare(struct walk *walk, const char *path, struct side *first, struct side *second,
                    struct error *error)
{
    if (second->item.flags & ITEM_DOUBTS)
        return packs_walk(walk->second_packs, &second->item, list_doubtful, walk, error);
    if (first->item.flags & ITEM_DOUBTS)
        return packs_walk(walk->first_packs, &first->item, list_doubtful, walk, error);
    if (is_passed_over(walk, path, first, second))
        return true;
    bool withheld = false;
    if (walk->kind != COMPARE_FOR_UNDO &&
        !destination_withholds(walk->destination, path, &withheld, error))
        return false;
    if (withheld)
        return packs_walk(walk->second_packs, &second->item, count_withheld,
                          &walk->comparison->withheld, error);
    if (!resolve(walk, walk->first_packs, path, first, error) ||
        !resolve(walk, walk->second_packs, path, second, error))
        return false;

    /* What the guest never saw, it cannot have deleted. Nor is a FIFO or the like ever a change. */
    const struct version *before = &first->version, *after = &second->version;
    if (before->mode && !version_has_contents(before) && !S_ISDIR(before->mode))
        first->version = version_absent(path);
    if (!first->seen && !after->mode)
        return true;

    if (walk->kind != COMPARE_GUESTS && walk->kind != COMPARE_FOR_UNDO &&
        (before->mode || after->mode) && destination_hides(walk->destination, path)) {
        bool added = add_change(walk, before, after, false, error);
        walk->comparison->changes[walk->comparison->count - 1].spared = true;
        return added;
    }

    size_t count = walk->comparison->count;
    bool equal = false, uncertain = first->item.flags & ITEM_UNCERTAIN;
    if (((S_ISDIR(before->mode) || S_ISDIR(after->mode)) &&
         !compare_children(walk, path, first, second, error)) ||
        !version_compare(before, after, &equal, error))
        return false;
    /* An uncertain base that equals the host says nothing of whether the guest has the host's. */
    if (equal && !(uncertain && walk->kind == COMPARE_BASE_WITH_HOST))
        return true;
    /* A directory that is there only for what it reads through is not the guest's doing. */
    if (!before->mode && S_ISDIR(after->mode) && second->item.size > 0 &&
        count == walk->comparison->count && walk->kind != COMPARE_BASE_WITH_HOST)
        return true;

    bool original = false;
    if (walk->kind == COMPARE_BASE_WITH_GUEST && is_live(&first->item) &&
        !destination_judge(walk->destination, before, after, &uncertain, &original, error))
        return false;
    return (original && count == walk->comparison->count) ||
           add_change(walk, before, after, uncertain, error);
}

bool comparison_make(struct comparison *comparison, enum comparison_kind kind,
                     struct destination *destination, const struct tree *first,
                     const struct tree *second, struct error *error)
{
    struct walk walk = {comparison, kind, destination, first->packs, second->packs};
    const struct side one = {.item = first->root}, other = {.item = second->root};
    comparison->packs = second->packs;
    if (!compare_children(&walk, "", &one, &other, error))
        return false;
    comparison_arrange(comparison);
    return true;
}

static int by_path(const void *first, const void *second)
{
    return path_compare(((const struct change *)first)->path,
                        ((const struct change *)second)->path);
}

void comparison_arrange(struct comparison *comparison)
{
    struct change *changes = comparison->changes;
    size_t count = 0;
    if (comparison->count > 0)
        qsort(changes, comparison->count, sizeof *changes, by_path);
    for (size_t index = 0; index < comparison->count; index++) {
        if (count > 0 && by_path(&changes[count - 1], &changes[index]) == 0)
            free(changes[index].path);
        else
            changes[count++] = changes[index];
    }
    comparison->count = count;

    for (size_t index = count; index-- > 0;) {
        size_t next = index + 1;
        while (next < count && path_is_within(changes[next].path, changes[index].path))
            next += 1 + changes[next].descendants;
        changes[index].descendants = next - index - 1;
    }
}

struct change *comparison_find(const struct comparison *comparison, const char *path)
{
    struct change key = {.path = (char *)path};
    if (comparison->count == 0)
        return NULL;
    return bsearch(&key, comparison->changes, comparison->count, sizeof key, by_path);
}

void comparison_clear(struct comparison *comparison)
{
    for (size_t index = 0; index < comparison->count; index++) {
        free(comparison->changes[index].path);
        free(comparison->changes[index].moved_to);
    }
    free(comparison->changes);
    text_list_clear(&comparison->doubtful);
    *comparison = (struct comparison){0};
}

void comparison_list_edits(const struct comparison *comparison, struct edits *edits)
{
    for (size_t index = 0; index < comparison->count; index++) {
        const struct change *change = &comparison->changes[index];
        struct item item = change->after.item;
        /* It is no longer the guest's own file, nor is it known to be the host's. */
        item.inode = 0;
        item.flags &= ITEM_GIT_INDEX;
        if (S_ISDIR(item.mode))
            item =
                (struct item){.mode = item.mode, .flags = change->after.item.flags & ITEM_THROUGH};
        if (change->selected)
            edits_add(edits, change->path, &item);
    }
}
