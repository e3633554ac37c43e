/* Cutting two trees down to what tells them apart. */
#pragma once

#include "vmm/shared/packs/packer.h"

/*
 * Copies `base` and `guest` out of the packs `from`, and flushes the packer. A file that is the
 * same in both keeps only its name, attributes and digest, and gets ITEM_DROPPED. Of git's files,
 * the objects that `base` has are left out of both, and the rest stay whole, as commits are found
 * by them.
 */
bool pack_reduce(struct packer *packer, struct packs *from, struct item *base, struct item *guest,
                 struct error *error);
