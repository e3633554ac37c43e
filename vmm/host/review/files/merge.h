/*
 * The three-way merge of both `apply` and `sync`. One side's changes from the base are laid on the
 * other side, the target, which is the host's directory or a guest's tree. Nothing is written
 * there.
 */
#pragma once

#include "vmm/host/review/files/comparison.h"

/* What becomes of a change that conflicts. It is reported as a conflict in any case. */
enum merge_manner {
    MERGE_CAREFULLY,    /* nothing */
    MERGE_WITH_MARKERS, /* in a text file, both versions between markers */
    MERGE_BY_FORCE,     /* it wins: in a text file, where the edits overlap */
};

struct merge {
    struct comparison *changes; /* the selected ones; given their verdicts */
    struct destination *destination;
    const struct tree *guest; /* the target; NULL for the host */
    enum merge_manner manner;
    struct packer *packer; /* for merged files; NULL if only the verdicts are wanted */

    /*
     * Fills the empty `changes` with those from the base to the target. It is asked only if the
     * target lacks a file that was edited, and so may have renamed it.
     */
    bool (*list_own_changes)(void *context, struct comparison *changes, struct error *error);
    void *context;

    struct comparison outcome; /* from the target as it is to the result, all selected */
};

bool merge_run(struct merge *merge, struct error *error);
/* The files that the outcome replaces or deletes, as dropped_name_paths gives them. */
char *merge_name_replaced(const struct merge *merge);
void merge_clear(struct merge *merge);
#define scoped_merge scoped(merge_clear)
