/* The paths at which two trees differ: a base and its guest or its host, or two guests. */
#pragma once

#include "vmm/host/review/files/destination.h"
#include "vmm/shared/packs/edits.h"

enum change_class {
    CHANGE_ORDINARY,
    CHANGE_IGNORED,
    CHANGE_IN_GIT_DIRECTORY,
};

struct change {
    char *path;
    struct version before, after;
    size_t descendants; /* the changes below it, which follow it directly */
    bool uncertain;     /* `after` may have been made of another version than `before` */

    const char *protection; /* the rule that forbids applying it, or NULL */
    const char *hazard;     /* how it could come to run on the host, or NULL */

    enum change_class class;
    size_t group_length; /* of the start of the path that gives it a class other than ordinary */
    bool spared;         /* the host has a hidden credential there, so it is never selected */
    bool declined;       /* the user was asked, and said no */
    bool partial;        /* or yes to some hunks, which make up `after` */
    bool selected;
    bool unresolved; /* it still holds the markers of a sync */

    /* Set by merge_run. */
    char *moved_to;  /* the other side's new name for the file, or NULL */
    bool redundant;  /* the other side has it already */
    bool shared;     /* it holds, or is, a change that the other side has made too */
    bool unmarkable; /* markers cannot show its conflict */
    bool conflict;   /* with a change of the other side's */
    bool settled;    /* and yet it was carried out, with markers or by force */
    bool occupied;   /* by something of the other side's that must stay */

    /* Set by patch_measure. */
    size_t insertions, deletions;
    bool binary;
};

/* Zeroed, it is empty. It borrows from the packs and the destination that it was made of. */
struct comparison {
    struct change *changes; /* in path_compare's order */
    size_t count;
    struct packs *packs;       /* whose jailed reader compares and merges the contents */
    size_t withheld;           /* entries at denied paths, or among Cordon's own files */
    struct text_list doubtful; /* paths whose latest state is left out (vmm/host/branch/doubts.h) */
    bool crashed;              /* the guest stopped without flushing; for the caller to set */
};

struct tree {
    struct packs *packs;
    struct item root;
};

/* What to take for a file that a tree leaves to be read through. */
enum comparison_kind {
    COMPARE_BASE_WITH_GUEST, /* in the base, the host's; in the guest, no change */
    COMPARE_GUESTS,          /* the host's */
    COMPARE_BASE_WITH_HOST,  /* no change; and whatever is inside a `.git` is left out */
    COMPARE_FOR_UNDO,        /* there is none; and no rule keeps the user from their own files */
};

/* Every change is ordinary, and none is selected: see selection.h. It costs what differs. */
bool comparison_make(struct comparison *comparison, enum comparison_kind kind,
                     struct destination *destination, const struct tree *first,
                     const struct tree *second, struct error *error);

/* For making one by hand: add changes in any order, and arrange them once. A path may repeat. */
struct change *comparison_add(struct comparison *comparison, const char *path,
                              const struct version *before, const struct version *after);
void comparison_arrange(struct comparison *comparison);

struct change *comparison_find(const struct comparison *comparison, const char *path);
void comparison_clear(struct comparison *comparison);
#define scoped_comparison scoped(comparison_clear)

/* A directory that comes or goes with its contents, and needs no mention of its own. */
static inline bool change_is_implied(const struct change *change)
{
    return change->descendants > 0 && !(change->before.mode && change->after.mode);
}

/* Whether a summary has a line for it. */
static inline bool change_is_listed(const struct change *change)
{
    return change->selected && !change_is_implied(change);
}

/* Adds what makes a tree take the selected changes, whose new versions must be in its packs. */
void comparison_list_edits(const struct comparison *comparison, struct edits *edits);
