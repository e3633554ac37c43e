#include "vmm/shared/packs/holdings.h"

#include "vmm/base/files.h"
#include "vmm/base/path.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    /* Each pin that finds a change adds two, and each costs every start a link. */
    SLIGHT_PACK_LIMIT = 16,
    SLIGHT_SIZE = 4 << 20,
    WASTE_SIZE = 16 << 20,
};

/* Its position, or where it belongs. */
static size_t locate(const struct pack_holdings *holdings, uint64_t pack)
{
    size_t low = 0;
    for (size_t high = holdings->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (holdings->items[middle].pack < pack)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool holds(const struct pack_holdings *holdings, uint64_t pack)
{
    size_t index = locate(holdings, pack);
    return index < holdings->count && holdings->items[index].pack == pack;
}

static void add(struct pack_holdings *holdings, uint64_t pack, uint64_t bytes)
{
    size_t index = locate(holdings, pack);
    if (index == holdings->count || holdings->items[index].pack != pack) {
        array_append(holdings->items, holdings->count);
        memmove(holdings->items + index + 1, holdings->items + index,
                (holdings->count - 1 - index) * sizeof *holdings->items);
        holdings->items[index] = (struct holding){.pack = pack};
    }
    holdings->items[index].bytes += bytes;
}

static bool add_item(void *holdings, const char *path, const struct item *item, struct error *error)
{
    (void)path, (void)error;
    if (item->pack)
        add(holdings, item->pack, item->size);
    return true;
}

bool pack_holdings_add(struct pack_holdings *holdings, struct packs *packs, const struct item *root,
                       struct error *error)
{
    return packs_walk(packs, root, add_item, holdings, error);
}

void pack_holdings_clear(struct pack_holdings *holdings)
{
    free(holdings->items);
    *holdings = (struct pack_holdings){0};
}

static bool list_present(struct packs *packs, struct pack_holdings *present, struct error *error)
{
    scoped_free char *path = text_format("/proc/self/fd/%d", packs_directory(packs));
    scoped_text_list struct text_list names = {0};
    if (!files_list(path, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        uint64_t pack;
        if (pack_name_parse(names.items[index], &pack))
            add(present, pack, 0);
    }
    return true;
}

void pack_holdings_prune(const struct pack_holdings *holdings, struct packs *packs)
{
    scoped_pack_holdings struct pack_holdings present = {0};
    struct error ignored;
    list_present(packs, &present, &ignored);
    for (size_t index = 0; index < present.count; index++) {
        if (!holds(holdings, present.items[index].pack))
            unlinkat(packs_directory(packs), pack_name_of(present.items[index].pack).text, 0);
    }
}

static bool link_pack(struct packs *from, struct packs *to, uint64_t pack, struct error *error)
{
    const struct pack_name name = pack_name_of(pack);
    return linkat(packs_directory(from), name.text, packs_directory(to), name.text, 0) == 0 ||
           errno == EEXIST || failure_errno(error, "cannot link the pinned files");
}

bool pack_link_all(struct packs *from, struct packs *to, struct error *error)
{
    scoped_pack_holdings struct pack_holdings present = {0};
    bool linked = list_present(from, &present, error);
    for (size_t index = 0; linked && index < present.count; index++)
        linked = link_pack(from, to, present.items[index].pack, error);
    return linked;
}

bool pack_sync_all(struct packs *packs, struct error *error)
{
    scoped_pack_holdings struct pack_holdings present = {0};
    if (!list_present(packs, &present, error))
        return false;
    for (size_t index = 0; index < present.count; index++) {
        int fd = packs_descriptor(packs, present.items[index].pack, error);
        if (fd < 0)
            return false;
        if (fsync(fd) < 0)
            return failure_errno(error, "cannot flush the pinned files");
    }
    return fsync(packs_directory(packs)) == 0 ||
           failure_errno(error, "cannot flush the pinned files");
}

struct mover {
    struct packer *packer;
    struct packs *from;
    const struct pack_holdings *retired; /* NULL: all */
    pack_filter *keeps;
    void *context;
};

static bool is_retired(const struct mover *mover, uint64_t pack)
{
    return pack && (!mover->retired || holds(mover->retired, pack));
}

static bool move_file(const struct mover *mover, struct item *item, struct error *error)
{
    if (!is_retired(mover, item->pack))
        return true;
    if (item->pack & PACK_LINKED)
        return link_pack(mover->from, packer_packs(mover->packer), item->pack, error);
    scoped_blocks struct blocks blocks = {0};
    const struct item original = *item;
    return packs_blocks(mover->from, item, &blocks, error) &&
           packer_put_blocks(mover->packer, &blocks, item, error) &&
           (digest_equal(item->digest, original.digest) || pack_damaged(original.pack, error));
}

static bool move(const struct mover *mover, const char *path, int depth, struct item *item,
                 struct error *error)
{
    if (!S_ISDIR(item->mode))
        return move_file(mover, item, error);

    const struct item previous = *item;
    scoped_draft struct draft draft = {0};
    struct listing listing;
    if (!packs_list(mover->from, item, &listing, error))
        return false;
    for (size_t index = 0; index < listing.count && depth <= ITEM_DEPTH_LIMIT; index++) {
        const char *name = listing_name(&listing, index);
        scoped_free char *below = mover->keeps ? path_join(path, name) : NULL;
        struct item child = listing.children[index].item;
        if (mover->keeps && !mover->keeps(mover->context, below))
            continue;
        if (!move(mover, below, depth + 1, &child, error))
            return false;
        draft_add(&draft, name, &child);
    }
    return packer_put_directory(mover->packer, &draft,
                                is_retired(mover, previous.pack) ? NULL : &previous, item, error);
}

bool pack_copy_tree(struct packer *packer, struct packs *from, pack_filter *keeps, void *context,
                    struct item *root, struct error *error)
{
    const struct mover mover = {packer, from, NULL, keeps, context};
    return move(&mover, "", 0, root, error) && packer_flush(packer, error);
}

bool pack_copy_file(struct packer *packer, struct packs *from, struct item *item,
                    struct error *error)
{
    if (item->size >= PACKER_LARGE_SIZE)
        return link_pack(from, packer_packs(packer), item->pack, error);
    return move_file(&(struct mover){.packer = packer, .from = from}, item, error);
}

static bool is_wasteful(struct packs *packs, const struct holding *holding)
{
    struct stat status;
    return fstatat(packs_directory(packs), pack_name_of(holding->pack).text, &status, 0) == 0 &&
           (uint64_t)status.st_size > 2 * holding->bytes + WASTE_SIZE;
}

size_t pack_drop_wasteful(struct packs *packs, struct item *items, size_t count)
{
    scoped_pack_holdings struct pack_holdings holdings = {0};
    scoped_pack_holdings struct pack_holdings wasteful = {0};
    for (size_t index = 0; index < count; index++)
        add(&holdings, items[index].pack, items[index].size);
    for (size_t index = 0; index < holdings.count; index++) {
        if (is_wasteful(packs, &holdings.items[index]))
            add(&wasteful, holdings.items[index].pack, 0);
    }
    size_t kept = 0;
    for (size_t index = 0; index < count; index++) {
        if (!holds(&wasteful, items[index].pack))
            items[kept++] = items[index];
    }
    return kept;
}

static void choose_retired(const struct pack_holdings *holdings, struct packs *packs,
                           struct pack_holdings *retired)
{
    size_t slight_count = 0;
    for (size_t index = 0; index < holdings->count; index++)
        slight_count += holdings->items[index].bytes < SLIGHT_SIZE &&
                        !(holdings->items[index].pack & PACK_LINKED);

    for (const struct holding *holding = holdings->items;
         holding < holdings->items + holdings->count; holding++) {
        bool is_slight = slight_count > SLIGHT_PACK_LIMIT && holding->bytes < SLIGHT_SIZE;
        if (!(holding->pack & PACK_LINKED) && (is_slight || is_wasteful(packs, holding)))
            add(retired, holding->pack, 0);
    }
}

bool pack_holdings_compact(struct pack_holdings *holdings, struct packs *packs, struct item *root,
                           struct error *error)
{
    scoped_pack_holdings struct pack_holdings retired = {0};
    if (!pack_holdings_add(holdings, packs, root, error))
        return false;
    choose_retired(holdings, packs, &retired);
    if (retired.count == 0)
        return true;

    scoped(packer_cleanup) struct packer *fresh = packer_create(packs);
    const struct mover mover = {.packer = fresh, .from = packs, .retired = &retired};
    pack_holdings_clear(holdings);
    return move(&mover, "", 0, root, error) && packer_flush(fresh, error) &&
           pack_holdings_add(holdings, packs, root, error);
}
