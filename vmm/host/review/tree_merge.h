/*
 * The three-way merge of an undo, which makes one tree of three. Unlike merge.h it takes every
 * file as it is, whatever the rules, git's own too, and it always has a result.
 */
#pragma once

#include "vmm/shared/packs/edits.h"

/*
 * Makes the changes from `from` to `to` in `target`, and flushes the packer. Where `target` has
 * changes of its own that cannot stay, `to` wins, and `overruled` is set.
 */
bool tree_merge_run(struct packer *packer, const struct item *from, const struct item *to,
                    struct item *target, bool *overruled, struct error *error);

/* Whether it is a regular file whose bytes are in the packs. */
bool tree_merge_takes_text(const struct item *item);
