/* Which packs some trees need, and keeping a directory to those. */
#pragma once

#include "vmm/shared/packs/packer.h"

struct holding {
    uint64_t pack;
    uint64_t bytes; /* that are in use */
};

/* Zeroed, it is empty. */
struct pack_holdings {
    struct holding *items; /* in ascending order */
    size_t count;
};

bool pack_holdings_add(struct pack_holdings *holdings, struct packs *packs, const struct item *root,
                       struct error *error);
void pack_holdings_clear(struct pack_holdings *holdings);
#define scoped_pack_holdings scoped(pack_holdings_clear)

/* Unlinks every other pack. One that stays by a failure does no harm. */
void pack_holdings_prune(const struct pack_holdings *holdings, struct packs *packs);

/*
 * Gives `root` the same contents in fewer or smaller packs, if it is spread over many or most of
 * one is unused. Leaves the empty `holdings` as those of the result.
 */
bool pack_holdings_compact(struct pack_holdings *holdings, struct packs *packs, struct item *root,
                           struct error *error);

/* Takes out the items that would keep a mostly unused pack alive, and returns how many are left. */
size_t pack_drop_wasteful(struct packs *packs, struct item *items, size_t count);

/* Returns whether the path, and what is below it, stays. */
typedef bool pack_filter(void *context, const char *path);

/* Copies `root` out of the packs `from`, so that it shares no pack but git's objects with them. */
bool pack_copy_tree(struct packer *packer, struct packs *from, pack_filter *keeps, void *context,
                    struct item *root, struct error *error);

/* Likewise one file or link, without flushing the packer. A large one shares its own pack. */
bool pack_copy_file(struct packer *packer, struct packs *from, struct item *item,
                    struct error *error);

/* Links every pack of one directory into another. */
bool pack_link_all(struct packs *from, struct packs *to, struct error *error);
/* Flushes every pack of a directory to the device, and the directory. */
bool pack_sync_all(struct packs *packs, struct error *error);
