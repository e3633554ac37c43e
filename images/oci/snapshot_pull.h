/* Fetching a snapshot from a registry, which is untrusted. */
#pragma once

#include "images/oci/artifact.h"

/*
 * Fills a closed `snapshot` and a zeroed `artifact`. With no `name`, one is made of the repository
 * and the digest. A snapshot of that name that is this very artifact is opened as it is.
 */
bool snapshot_pull(struct snapshot *snapshot, const struct runtime *runtime, const char *reference,
                   const char *name, struct artifact *artifact, struct error *error);

/*
 * Returns the name of a pool's copy (vmm/host/saves/pulled_copies.h) of what `reference` names now,
 * after pulling it if it is absent or its tag has moved. Earlier copies are deleted. If the
 * registry cannot be reached the last copy is used, with a notice. Allocated.
 */
char *snapshot_pull_current(const struct runtime *runtime, const char *reference,
                            struct error *error);
