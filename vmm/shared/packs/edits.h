/* A tree that differs from another at some paths. It costs the directories on the way to them. */
#pragma once

#include "vmm/shared/packs/packer.h"

struct edit {
    char *path;
    struct item item;
    size_t order;
};

/* Zeroed, it is empty. */
struct edits {
    struct edit *items;
    size_t count;
};

/*
 * `path` is to hold `item`, which for a directory means all that it lists, with any edits below it
 * on top. An absent item removes the path. Of two edits of one path the later counts.
 */
void edits_add(struct edits *edits, const char *path, const struct item *item);
void edits_extend(struct edits *edits, const struct edits *more);
void edits_clear(struct edits *edits);
#define scoped_edits scoped(edits_clear)

/*
 * Replaces `root`, and flushes the packer. Directories on the way to a new item are made, in place
 * of whatever else is there. Below one that is read through, they are read through too, and a
 * removal is recorded.
 */
bool edits_apply(struct edits *edits, struct packer *packer, struct item *root,
                 struct error *error);

/* Edits of single entries, for carrying out one after another. Zeroed, it is empty. */
struct edit_steps {
    struct edits removals, creations;
};

/* In the order of the paths. What has the mode `present` is to become `wanted`, without its
 * children. */
void edit_steps_add(struct edit_steps *steps, const char *path, uint32_t present,
                    const struct item *wanted);
/* Moves them to `ordered`: first the removals, from the inside out, and then the rest. */
void edit_steps_finish(struct edit_steps *steps, struct edits *ordered);
