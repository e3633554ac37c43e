/* After these checks an imported base is as sound as a pin, whatever its unpacker did. */
#include "vmm/host/saves/archive_base.h"

#include <limits.h>
#include <string.h>

#include "vmm/shared/packs/packer.h"
#include "vmm/shared/paths/host.h"
#include "vmm/shared/protocol/archive_records.h"

struct inspection {
    struct packs *packs;
    bool in_lower;
    /* Forged items may share their bytes and their listings, so the work is counted. */
    uint64_t items, budget;
};

/* Where in the tree an item is. */
struct place {
    int depth;
    size_t length; /* of its path */
    bool in_git;
};

static bool invalid(const char *what, struct error *error)
{
    return failure(error, "its project holds %s", what);
}

static bool check_bytes(struct inspection *inspection, const struct item *item, struct error *error)
{
    scoped_blocks struct blocks blocks = {0};
    struct stat status;
    if (!packs_blocks(inspection->packs, item, &blocks, error))
        return false;
    if (fstat(blocks.fd, &status) < 0 || item->offset > (uint64_t)status.st_size ||
        item->size > status.st_size - item->offset)
        return invalid("a damaged file", error);
    if (item->pack & PACK_LINKED)
        return true;

    struct digest digest = digest_start(item->size);
    const struct wire_reader *block = &blocks.block;
    for (bool all_zeros = true; blocks_next(&blocks); all_zeros = false) {
        /* A link is one block, which is passed over if it is all zeros. */
        if (S_ISLNK(item->mode) &&
            (block->size ? memchr(block->data, 0, block->size) != NULL : all_zeros))
            return invalid("an invalid link", error);
        if (block->size == 0)
            return digest_equal(digest, item->digest) || invalid("a damaged file", error);
        if (block->size > inspection->budget)
            return invalid("more than it has room for", error);
        inspection->budget -= block->size;
        digest = digest_extend(digest, blocks.offset, block->data, block->size);
    }
    return failure_errno(error, "cannot read its project");
}

static bool has_bytes_of(const struct item *item, const struct item *lower)
{
    return lower && lower->pack == item->pack && lower->offset == item->offset &&
           lower->size == item->size && digest_equal(lower->digest, item->digest) &&
           (lower->mode & S_IFMT) == (item->mode & S_IFMT);
}

static bool check_leaf(struct inspection *inspection, struct place place, const struct item *item,
                       const struct item *lower, struct error *error)
{
    /* Without ITEM_RACY its attributes could pass it off as the user's own file. */
    if (!(item->flags & ITEM_RACY) || item->size > ITEM_SIZE_LIMIT ||
        (S_ISLNK(item->mode) && item->size >= PATH_MAX))
        return invalid("an invalid file", error);
    if (!item->pack) {
        bool is_empty =
            S_ISREG(item->mode) && item->size == 0 && digest_equal(item->digest, digest_start(0));
        bool is_unknown = item->flags & (ITEM_SIGNIFICANT | ITEM_UNFETCHED);
        return !item->mode || is_empty || is_unknown || invalid("an invalid file", error);
    }
    /* An object's digest cannot be checked, so it must be no file that `diff` would compare. */
    bool may_be_object = S_ISREG(item->mode) && item->size >= ARCHIVE_OBJECT_SIZE && place.in_git;
    if (!item->mode || item->size == 0 || ((item->pack & PACK_LINKED) && !may_be_object))
        return invalid("an invalid file", error);
    return has_bytes_of(item, lower) || check_bytes(inspection, item, error);
}

static bool check_item(struct inspection *inspection, struct place place, const struct item *item,
                       const struct item *lower, struct error *error);

static bool check_directory(struct inspection *inspection, struct place place,
                            const struct item *item, const struct item *lower, struct error *error)
{
    struct listing listing, below = {0};
    if (!packs_list(inspection->packs, item, &listing, error) ||
        (lower && !packs_list(inspection->packs, lower, &below, error)))
        return false;
    const char *previous = "";
    size_t names_size = 0;
    for (size_t index = 0; index < listing.count; index++) {
        const char *name = listing_name(&listing, index);
        if (listing.children[index].name_offset != names_size || fs_host_check_name(name) < 0 ||
            strcmp(name, previous) <= 0)
            return invalid("a name that is invalid or out of order", error);
        previous = name;
        names_size += strlen(name) + 1;
        const struct place inner = {place.depth + 1,
                                    place.length + (place.depth > 0) + strlen(name),
                                    place.in_git || text_equal(name, ".git")};
        if (place.depth > ITEM_DEPTH_LIMIT || inner.length >= PATH_MAX)
            return invalid("too long a path", error);
        if (!check_item(inspection, inner, &listing.children[index].item,
                        listing_find(&below, name), error))
            return false;
    }
    bool sound =
        names_size == listing.names_size && !(item->pack & PACK_LINKED) &&
        (listing.count > 0 ? digest_equal(item->digest, listing_digest(&listing))
                           : !item->pack && digest_equal(item->digest, (struct digest){0}));
    return sound || invalid("an invalid directory", error);
}

/* `lower` is what the lower tree, which has been checked, has at the same path; or NULL. */
static bool check_item(struct inspection *inspection, struct place place, const struct item *item,
                       const struct item *lower, struct error *error)
{
    if (lower && memcmp(item, lower, sizeof *item) == 0)
        return true;
    if (++inspection->items > ARCHIVE_ITEM_LIMIT)
        return invalid("too many files", error);
    /* Only the lower tree is served, and no pin gives a file the bits that change its user. */
    uint32_t type = item->mode & ~(inspection->in_lower ? ACCESSPERMS : ALLPERMS);
    bool is_leaf = place.depth > 0 && (!item->mode || type == S_IFREG || type == S_IFLNK);
    if ((item->flags & ~ITEM_FLAGS) || (type != S_IFDIR && !is_leaf))
        return invalid("a file of an invalid kind", error);
    return (is_leaf ? check_leaf : check_directory)(inspection, place, item, lower, error);
}

bool archive_base_admit(const char *directory, struct wire_reader report, uint64_t budget,
                        struct error *error)
{
    struct roots roots = {.flags = wire_get_u32(&report)};
    roots.filled = wire_get_u32(&report);
    wire_get_raw(&report, &roots.lower, sizeof roots.lower);
    wire_get_raw(&report, &roots.base, sizeof roots.base);
    if (!wire_finished(&report) || (roots.flags & ~(uint64_t)ROOTS_STALE))
        return invalid("an invalid first record", error);
    roots.flags |= ROOTS_IMPORTED;
    scoped(packs_cleanup) struct packs *packs = packs_open(directory, error);
    struct inspection inspection = {.packs = packs, .in_lower = true, .budget = budget};
    if (!packs || !check_item(&inspection, (struct place){0}, &roots.lower, NULL, error))
        return false;
    inspection.in_lower = false;
    return check_item(&inspection, (struct place){0}, &roots.base, &roots.lower, error) &&
           roots_write(packs, &roots, DURABILITY_PROCESS, error);
}
