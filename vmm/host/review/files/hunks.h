/* Applying only some of a file's hunks. */
#pragma once

#include "vmm/host/interface/review.h"
#include "vmm/host/review/files/comparison.h"

/*
 * Asks about each selected change. One of which nothing is wanted is declined, and one of which a
 * part is gets that for its new version. Select again afterwards.
 */
bool hunks_choose(struct comparison *comparison, struct packer *packer, hunk_chooser *choose,
                  void *context, struct error *error);
