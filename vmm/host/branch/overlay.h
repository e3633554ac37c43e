/* The tree that a guest has: its account of its changes (vmm/shared/protocol/changes.h) over a
 * lower tree. */
#pragma once

#include "vmm/host/branch/doubts.h"

/* The guest's files whose bytes the host has. Zeroed, it is empty. */
struct overlay_stock {
    struct item *items; /* by stamp */
    uint64_t *stamps;
    size_t count;
};

/* From a tree that overlay_read made over `lower`, or an absent one. */
bool overlay_take_stock(struct overlay_stock *stock, struct packs *packs, const struct item *lower,
                        const struct item *guest, struct error *error);
void overlay_stock_clear(struct overlay_stock *stock);
#define scoped_overlay_stock scoped(overlay_stock_clear)

/* What the account says besides. */
struct overlay_state {
    uint64_t delivery;
    uint32_t user, group;
};

/* Where an account comes from. */
struct overlay_source {
    int stream;       /* borrowed; only the jailed reader reads it */
    uint64_t limit;   /* bytes */
    int64_t deadline; /* when to give up early, by clock_milliseconds; or 0 */
};

/*
 * Has the hostile account decoded, and checks it from end to end. Replaces `guest`, with which the
 * result shares whatever has not changed, and flushes the packer. Adds to `doubts`, unless that is
 * NULL.
 */
bool overlay_read(struct packer *packer, const struct overlay_source *source,
                  const struct item *lower, const struct overlay_stock *stock, struct item *guest,
                  struct overlay_state *state, struct doubts *doubts, struct error *error);
