/*
 * Merging the contents of three versions of a regular file, and telling what a file was renamed to.
 * The jailed reader of `packs` does both.
 */
#pragma once

#include "vmm/host/review/files/version.h"

/* On the markers of the sandbox's side of a conflict, and on those of the host's. */
#define MARKER_SANDBOX "sandbox"
#define MARKER_HOST "host"

struct text_merge {
    const struct version *ancestor; /* absent: there is none */
    const struct version *ours, *theirs;
    const char *our_label, *their_label;
    bool favours_theirs; /* where edits overlap, instead of markers */

    /* Results. */
    bool impossible; /* one is binary, or too large */
    bool overlaps;
    bool shares_edits; /* undoing their edits in the result would undo some of ours too */
    bool adds_nothing; /* the result is ours */
    struct wire_writer contents;
};

/* Whatever the reader answers, each line of the result is ours, theirs or a marker. */
bool text_merge_run(struct packs *packs, struct text_merge *merge, struct error *error);

/* Whether `after` holds more of the markers that a sync leaves than `before` does. */
bool text_merge_is_unresolved(const struct version *before, const struct version *after,
                              bool *unresolved, struct error *error);

/* Files that another may have been renamed to. Zeroed, it is empty. */
struct rename_candidates {
    struct rename_candidate *items;
    size_t count;
    size_t work; /* spent so far */
};

/* `version` is borrowed. */
void rename_candidates_add(struct rename_candidates *candidates, const struct version *version);
/* Takes out the one most like `original`, if any is at least half like it, as git has it. */
bool rename_candidates_take(struct packs *packs, struct rename_candidates *candidates,
                            const struct version *original, const struct version **found,
                            struct error *error);
void rename_candidates_clear(struct rename_candidates *candidates);
