/* A snapshot's snapshot.json, and the checksums in it. */
#pragma once

#include "vmm/host/saves/snapshots.h"

/* Fills the members of `snapshot` after `entry`. The file is untrusted. */
bool manifest_read(struct snapshot *snapshot, struct error *error);

json_t *manifest_encode(const struct snapshot *snapshot);

/* Whether a snapshot may hold a file of this name, besides its manifest and its base. */
bool manifest_allows(const char *name);

/*
 * Lists the directory's files in `snapshot->files`. A file that is unchanged from its entry in
 * `known`, which may be NULL, is not read again.
 */
bool manifest_survey(struct snapshot *snapshot, json_t *known, struct error *error);

/* Whether two such lists name the same files, with the same checksums. */
bool manifest_compare(json_t *recorded, json_t *found, struct error *error);

bool manifest_check_name_free(const struct runtime *runtime, const char *name, struct error *error);

/* Writes the manifest of a staged snapshot, flushes everything, and puts it on the shelf. */
bool manifest_publish(struct snapshot *snapshot, const struct runtime *runtime,
                      struct error *error);
