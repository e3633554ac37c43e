/* One change as `git apply` reads it. */
#pragma once

#include "vmm/base/units.h"
#include "vmm/host/review/files/comparison.h"

/* Both sides of a patch are held in memory, and holes cost a guest nothing. */
#define PATCH_FILE_LIMIT (128 * MEBIBYTE)
#define PATCH_TOTAL_LIMIT (4 * GIBIBYTE)

struct patch_range {
    size_t start, end; /* bytes */
};

struct patch_hunk {
    struct patch_range text, before, after;
};

/* With only its first member set, it is ready for the first change. */
struct patch {
    struct packs *packs;              /* the comparison's */
    bool only_counts;                 /* of lines: the text and the hunks are then of no use */
    struct wire_writer text;          /* empty for a directory, which a patch cannot express */
    struct wire_writer before, after; /* the contents, where there are hunks */
    struct patch_hunk *hunks;
    size_t hunk_count;
    size_t added, removed; /* lines */
    bool binary;
    bool abridged;  /* over a limit: the text only says that the file differs */
    uint64_t total; /* bytes compared so far */
};

/* Replaces the previous patch. Without `binary_data`, the text is not fit to apply. */
bool patch_make(struct patch *patch, const struct change *change, bool binary_data,
                struct error *error);
void patch_clear(struct patch *patch);

/* Counts the lines of the selected changes, so that they can be reported after the host's are gone.
 */
bool patch_measure(struct comparison *comparison, struct error *error);
