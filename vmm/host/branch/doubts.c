#include "vmm/host/branch/doubts.h"

#include <limits.h>
#include <string.h>

#include "vmm/base/path.h"
#include "vmm/host/reader/reader.h"
#include "vmm/shared/review/git_names.h"

static const struct item absent;

/* The flag is what keeps an item with no mode in a listing. */
static const struct item doubted_removal = {.flags = ITEM_UNCERTAIN};

void doubts_clear(struct doubts *doubts)
{
    edits_clear(&doubts->found);
}

struct sorting {
    struct packs *packs;
    const struct doubts_trees *trees;
    bool after_crash;
    struct edits doubted; /* what the guest has */
    struct edits standing;
};

static void sorting_clear(struct sorting *sorting)
{
    edits_clear(&sorting->doubted);
    edits_clear(&sorting->standing);
}

static bool is_known_whole(const struct item *item)
{
    return !S_ISDIR(item->mode) &&
           (item->flags & (ITEM_GUEST | ITEM_UNFETCHED | ITEM_UNFINISHED)) == ITEM_GUEST;
}

static bool sort_leaf(struct sorting *sorting, const char *path, const struct item *item,
                      struct error *error)
{
    const struct doubts_trees *trees = sorting->trees;
    struct item base, previous;
    if (!packs_find(sorting->packs, &trees->base, path, &base, error) ||
        !packs_find(sorting->packs, trees->previous.mode ? &trees->previous : &trees->base, path,
                    &previous, error))
        return false;
    const struct item *standing =
        is_known_whole(&previous) || (!item->mode && !previous.mode) ? &previous : &base;
    /* A program's lock file or unused log, at a planned stop, takes the place of nothing. */
    bool is_harmless = !sorting->after_crash && S_ISREG(item->mode) && item->size == 0 &&
                       !standing->mode && !item_is_through(standing) && !path_is_in_git(path);
    if (is_harmless || item_same(item, &base) || item_same(item, standing))
        return true;
    edits_add(&sorting->doubted, path, item);
    edits_add(&sorting->standing, path, standing);
    return true;
}

/* Where the lower tree has nothing to cover, a removal leaves no entry that could be in doubt. */
static bool sort_directory(struct sorting *sorting, const char *path, const struct item *item,
                           struct error *error)
{
    struct item base, lower;
    struct listing_pair pair = {0};
    struct listing covered;
    if (!packs_find(sorting->packs, &sorting->trees->base, path, &base, error) ||
        !packs_find(sorting->packs, &sorting->trees->lower, path, &lower, error) ||
        !packs_list(sorting->packs, item->flags & ITEM_OPAQUE ? &absent : &lower, &covered,
                    error) ||
        !packs_list(sorting->packs, &base, &pair.first, error) ||
        !packs_list(sorting->packs, item, &pair.second, error))
        return false;
    const struct item *before, *after;
    for (const char *name; (name = listing_pair_next(&pair, &before, &after));) {
        scoped_free char *child = after ? NULL : path_join(path, name);
        if (child && !listing_find(&covered, name) && !sort_leaf(sorting, child, &absent, error))
            return false;
    }
    return true;
}

/* At the very limits of a tree there is no room for one more directory above. */
static bool can_be_kept(const char *path)
{
    size_t depth = 1;
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
        depth++;
    return depth <= ITEM_DEPTH_LIMIT && sizeof DOUBTS_DIRECTORY + strlen(path) < PATH_MAX;
}

/* Replaces DOUBTS_DIRECTORY, along with the other `edits`. */
static bool keep(const struct edits *doubted, struct edits *edits, struct packer *packer,
                 struct item *guest, struct error *error)
{
    const struct item directory = {.mode = S_IFDIR | 0700, .flags = ITEM_DOUBTS};
    edits_add(edits, DOUBTS_DIRECTORY, doubted->count > 0 ? &directory : &absent);
    for (const struct edit *edit = doubted->items; edit < doubted->items + doubted->count; edit++) {
        scoped_free char *path = path_join(DOUBTS_DIRECTORY, edit->path);
        if (can_be_kept(edit->path))
            edits_add(edits, path, edit->item.mode ? &edit->item : &doubted_removal);
    }
    return edits_apply(edits, packer, guest, error);
}

/*
 * A git reference that is in doubt would fall back to the base's, and take every earlier commit of
 * the guest's with it. So `mended` becomes its newest value whose commit is whole, if it has one.
 */
static bool mend_ref(struct packer *packer, const struct item *written, const struct item *whole,
                     const struct edit *doubt, struct item *mended, struct error *error)
{
    struct packs *packs = packer_packs(packer);
    scoped_writer struct wire_writer question = {0};
    *mended = absent;
    if (!S_ISREG(doubt->item.mode) || !path_is_in_git(doubt->path))
        return true;
    wire_put_item(&question, written);
    wire_put_item(&question, whole);
    wire_put_item(&question, &doubt->item);
    wire_put_text(&question, doubt->path);
    struct wire_reader answer = reader_ask(packs, ASK_MENDED_REF, &question, PATH_MAX);
    bool is_whole = wire_get_u8(&answer);
    const char *commit = wire_get_text(&answer);
    if (!reader_accept(packs, wire_finished(&answer) && (!*commit || git_is_name(commit))))
        return reader_check(packs, error);
    if (is_whole)
        *mended = doubt->item;
    if (is_whole || !*commit)
        return true;
    scoped_free char *line = text_format("%s\n", commit);
    *mended = (struct item){.mode = doubt->item.mode, .modified = doubt->item.modified};
    return packer_put_bytes(packer, line, strlen(line), mended, error);
}

bool doubts_set_aside(struct doubts *doubts, struct packer *packer,
                      const struct doubts_trees *trees, struct item *guest, struct error *error)
{
    scoped(sorting_clear) struct sorting sorting = {
        .packs = packer_packs(packer), .trees = trees, .after_crash = doubts->after_crash};
    for (size_t index = 0; index < doubts->found.count; index++) {
        const struct edit *doubt = &doubts->found.items[index];
        if (!(S_ISDIR(doubt->item.mode) ? sort_directory : sort_leaf)(&sorting, doubt->path,
                                                                      &doubt->item, error))
            return false;
    }
    if (sorting.doubted.count == 0)
        return true;

    struct item whole = *guest;
    scoped_edits struct edits mended = {0};
    scoped_edits struct edits remaining = {0};
    if (!edits_apply(&sorting.standing, packer, &whole, error))
        return false;
    for (size_t index = 0; index < sorting.doubted.count; index++) {
        const struct edit *doubt = &sorting.doubted.items[index];
        struct item ref;
        if (!mend_ref(packer, guest, &whole, doubt, &ref, error))
            return false;
        if (ref.mode)
            edits_add(&mended, doubt->path, &ref);
        if (!ref.mode || !item_same(&ref, &doubt->item))
            edits_add(&remaining, doubt->path, &doubt->item);
    }
    *guest = whole;
    return keep(&remaining, &mended, packer, guest, error);
}

struct item doubts_of(struct packs *packs, const struct item *guest)
{
    struct item found;
    struct error unreadable;
    return packs_find(packs, guest, DOUBTS_DIRECTORY, &found, &unreadable) &&
                   (found.flags & ITEM_DOUBTS)
               ? found
               : absent;
}

struct acceptance {
    struct packs *packs;
    const struct item *base;
    struct edits accepted, remaining;
};

static void acceptance_clear(struct acceptance *acceptance)
{
    edits_clear(&acceptance->accepted);
    edits_clear(&acceptance->remaining);
}

static bool consider(void *context, const char *path, const struct item *kept, struct error *error)
{
    struct acceptance *acceptance = context;
    const struct item *item = kept->mode ? kept : &absent;
    struct item base = *item;
    if (S_ISDIR(item->mode))
        return true;
    if (acceptance->base && !packs_find(acceptance->packs, acceptance->base, path, &base, error))
        return false;
    edits_add(item_same(item, &base) ? &acceptance->accepted : &acceptance->remaining, path, item);
    return true;
}

bool doubts_accept(struct packer *packer, const struct item *base, struct item *guest,
                   struct error *error)
{
    scoped(acceptance_clear) struct acceptance acceptance = {.packs = packer_packs(packer),
                                                             .base = base};
    const struct item doubts = doubts_of(acceptance.packs, guest);
    return !doubts.mode ||
           (packs_walk(acceptance.packs, &doubts, consider, &acceptance, error) &&
            (acceptance.accepted.count == 0 ||
             keep(&acceptance.remaining, &acceptance.accepted, packer, guest, error)));
}

bool doubts_remain(struct packs *packs, const struct item *base, const struct item *guest)
{
    scoped(acceptance_clear) struct acceptance acceptance = {.packs = packs, .base = base};
    const struct item doubts = doubts_of(packs, guest);
    struct error unreadable;
    return doubts.mode && (!packs_walk(packs, &doubts, consider, &acceptance, &unreadable) ||
                           acceptance.remaining.count > 0);
}
