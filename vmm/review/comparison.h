/* The paths at which a branch differs from the host's directory, or from another branch. */
#pragma once

#include "vmm/review/changeset.h"
#include "vmm/review/destination.h"

enum change_class {
    CHANGE_ORDINARY,
    CHANGE_IGNORED,
    CHANGE_IN_GIT_DIRECTORY,
};

struct change {
    char *path;
    struct version before, after;
    size_t descendants; /* the changes below it, which follow it directly */

    bool conflict;          /* the host's version is not the one on which the guest built */
    bool occupied;          /* by something on the host that must stay, so it cannot be applied */
    const char *protection; /* the rule that forbids applying it, or NULL */
    const char *hazard;     /* how it could come to run on the host, or NULL */

    enum change_class class;
    size_t group_length; /* of the start of the path that gives it a class other than ordinary */
    bool selected;

    /* Set by patch_measure. */
    size_t insertions, deletions;
    bool binary;
};

/* Zeroed, it is empty. It borrows from the changesets and destinations that it was made of. */
struct comparison {
    struct change *changes; /* in path_compare's order */
    size_t count;
    size_t withheld; /* entries at denied paths, or among Cordon's own files */
};

/* Every change is ordinary, and none is selected: see selection.h. */
bool comparison_make(struct comparison *comparison, const struct destination *destination,
                     const struct changeset *changeset, struct error *error);

/* From the host with `first` applied to the host with `second` applied. */
bool comparison_between(struct comparison *comparison, const struct comparison *first,
                        const struct comparison *second, struct error *error);

const struct change *comparison_find(const struct comparison *comparison, const char *path);
void comparison_clear(struct comparison *comparison);

/* A directory that comes or goes with its contents, and needs no mention of its own. */
static inline bool change_is_implied(const struct change *change)
{
    return change->descendants > 0 && !(change->before.mode && change->after.mode);
}
