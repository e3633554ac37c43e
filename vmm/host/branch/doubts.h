/*
 * What a guest had not finished writing when it stopped (guest-init/branch/flush.h) is kept out of
 * its tree. At such a path the tree has the last version that is known to be whole, or else the
 * base's. What the guest has there is kept at the same path below DOUBTS_DIRECTORY, at the top of
 * the same tree, so it goes wherever that goes. A removal is an item with no mode.
 */
#pragma once

#include "vmm/shared/packs/edits.h"

/* It has ITEM_DOUBTS, and is no change. */
#define DOUBTS_DIRECTORY ".cordon-doubts"

/* What an account says of this. */
struct doubts {
    bool after_crash;   /* so CHANGES_DOUBTED_IF_CRASHED counts */
    struct edits found; /* files and removals, and directories from which names may have gone */
};

void doubts_clear(struct doubts *doubts);
#define scoped_doubts scoped(doubts_clear)

struct doubts_trees {
    struct item lower, base;
    struct item previous; /* the guest as it was last read; may be absent */
};

/* Makes such a tree of `guest`, which overlay_read has just made. */
bool doubts_set_aside(struct doubts *doubts, struct packer *packer,
                      const struct doubts_trees *trees, struct item *guest, struct error *error);

/* DOUBTS_DIRECTORY, or an absent item. */
struct item doubts_of(struct packs *packs, const struct item *guest);

/* Puts back in their places those that `base` has come to hold; or with no `base`, all. */
bool doubts_accept(struct packer *packer, const struct item *base, struct item *guest,
                   struct error *error);

/* Whether doubts_accept would leave any. */
bool doubts_remain(struct packs *packs, const struct item *base, const struct item *guest);
