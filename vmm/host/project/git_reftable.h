/* References that the host keeps in reftables, as the files that every git can read. */
#pragma once

#include "vmm/host/project/git_place.h"
#include "vmm/host/project/pinner.h"
#include "vmm/shared/packs/edits.h"

/* Whether this entry of a git directory is one that holds references, if they are files. */
bool git_reftable_replaces(const char *name);

/*
 * Fills the empty `entries` with those entries, for the git directory that the guest has at `path`,
 * or with nothing if the host's git cannot list them. Reflogs are not converted.
 * `changed` is when the tables last did. If `previous`, an earlier pin of that directory or NULL,
 * was made of the same ones, git is not asked.
 */
bool git_reftable_convert(struct pinner *pinner, const struct git_place *place, const char *path,
                          int64_t changed, const struct item *previous, struct edits *entries,
                          struct error *error);
