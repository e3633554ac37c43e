/* Applying only some of a file's hunks. */
#pragma once

#include "vmm/host/review/files/comparison.h"

struct hunk_question {
    const struct change *change;
    size_t index, count; /* of its hunks, as `diff` prints them; 0 of 1 for a whole file */
    const struct wire_writer *text; /* the hunk, or the file's patch: any bytes */
};

typedef bool hunk_chooser(void *context, const struct hunk_question *question);

/*
 * Asks about each selected change. One of which nothing is wanted is declined, and one of which a
 * part is gets that for its new version. Select again afterwards.
 */
bool hunks_choose(struct comparison *comparison, struct packer *packer, hunk_chooser *choose,
                  void *context, struct error *error);
