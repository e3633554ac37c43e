#include "vmm/shared/packs/reduction.h"

#include <search.h>
#include <stdlib.h>

#include "vmm/base/path.h"
#include "vmm/shared/packs/holdings.h"

struct reducer {
    struct packer *packer;
    struct packs *from;
    void *copies; /* of the guest's files, as it can give one file any number of names */
};

struct copy {
    struct item original, copied;
};

static int by_place(const void *first, const void *second)
{
    const struct item *one = first, *other = second;
    return one->pack != other->pack ? (one->pack > other->pack ? 1 : -1)
                                    : (one->offset > other->offset) - (one->offset < other->offset);
}

static bool copy_once(struct reducer *reducer, struct item *item, struct error *error)
{
    if (!(item->flags & ITEM_GUEST) || item->size == 0)
        return pack_copy_file(reducer->packer, reducer->from, item, error);
    struct copy **known = tfind(item, &reducer->copies, by_place);
    if (known) {
        item->pack = (*known)->copied.pack;
        item->offset = (*known)->copied.offset;
        return true;
    }
    const struct item original = *item;
    if (!pack_copy_file(reducer->packer, reducer->from, item, error))
        return false;
    struct copy *copy = allocate(1, sizeof *copy);
    *copy = (struct copy){original, *item};
    if (!tsearch(copy, &reducer->copies, by_place))
        free(copy);
    return true;
}

static bool is_git_object(const char *path, const struct item *item)
{
    return S_ISREG(item->mode) && path_is_git_object(path);
}

static bool reduce_file(struct reducer *reducer, const char *path, bool changed, struct item *item,
                        struct error *error)
{
    if (S_ISDIR(item->mode) || !item->pack)
        return true;
    if (changed || path_is_in_git(path))
        return copy_once(reducer, item, error);
    item->pack = item->offset = 0;
    item->flags |= ITEM_DROPPED;
    return true;
}

static bool put_directory(struct reducer *reducer, const struct draft *draft, struct item *item,
                          struct error *error)
{
    return !S_ISDIR(item->mode) || packer_put_directory(reducer->packer, draft, NULL, item, error);
}

/* What is in doubt at `name` (ITEM_DOUBTS), or NULL. One about a directory covers its contents. */
static const struct item *find_doubt(const struct item *above, const struct listing *listing,
                                     const char *name)
{
    return above && !S_ISDIR(above->mode) ? above : listing_find(listing, name);
}

/* A change that is in doubt may yet be taken, so its old version is needed too. */
static bool reduce(struct reducer *reducer, const char *path, int depth, const struct item *doubt,
                   struct item *base, struct item *guest, struct error *error)
{
    bool same = !doubt && base->mode && item_same(base, guest) &&
                (base->flags & ITEM_DROPPED) == (guest->flags & ITEM_DROPPED);
    scoped_draft struct draft base_draft = {0};
    scoped_draft struct draft guest_draft = {0};
    struct listing_pair pair = {0};
    if (depth > ITEM_DEPTH_LIMIT + 1)
        return pack_damaged(base->pack ?: guest->pack, error);
    if (!packs_list(reducer->from, base, &pair.first, error) ||
        !packs_list(reducer->from, same ? base : guest, &pair.second, error))
        return false;

    struct listing doubts = {0};
    for (size_t index = 0; depth == 0 && index < pair.second.count; index++) {
        if (pair.second.children[index].item.flags & ITEM_DOUBTS)
            doubt = &pair.second.children[index].item;
    }
    if (doubt && !packs_list(reducer->from, doubt, &doubts, error))
        return false;

    const struct item *old, *new;
    for (const char *name; (name = listing_pair_next(&pair, &old, &new));) {
        scoped_free char *below = path_join(path, name);
        struct item first = old ? *old : (struct item){0}, second = new ? *new : (struct item){0};
        /* Git touches an object that it would write again, which makes it the guest's file. */
        if (old && is_git_object(below, old))
            continue;
        if (!reduce(reducer, below, depth + 1, find_doubt(doubt, &doubts, name), &first, &second,
                    error))
            return false;
        if (old)
            draft_add(&base_draft, name, &first);
        if (new)
            draft_add(&guest_draft, name, &second);
    }
    if (!reduce_file(reducer, path, !same, base, error) ||
        !put_directory(reducer, &base_draft, base, error))
        return false;
    if (same)
        *guest = *base;
    return same || (reduce_file(reducer, path, true, guest, error) &&
                    put_directory(reducer, &guest_draft, guest, error));
}

bool pack_reduce(struct packer *packer, struct packs *from, struct item *base, struct item *guest,
                 struct error *error)
{
    struct reducer reducer = {packer, from, NULL};
    bool reduced = reduce(&reducer, "", 0, NULL, base, guest, error) && packer_flush(packer, error);
    tdestroy(reducer.copies, free);
    return reduced;
}
