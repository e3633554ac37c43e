/* Fetching a snapshot from a registry, which is untrusted. */
#pragma once

#include "images/oci/artifact.h"

/*
 * Fills a closed `snapshot` and a zeroed `artifact`. With no `name`, one is made of the repository
 * and the digest. A snapshot of that name that is this very artifact is opened as it is.
 */
bool snapshot_pull(struct snapshot *snapshot, const struct runtime *runtime, const char *reference,
                   const char *name, struct artifact *artifact, struct error *error);

/* The work of snapshot_provide (vmm/sandbox/snapshots.h). Returns the copy's name. Allocated. */
char *snapshot_pull_current(const struct runtime *runtime, const char *reference,
                            struct error *error);
