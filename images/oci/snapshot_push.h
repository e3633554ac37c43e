/* Sending a snapshot to a registry. */
#pragma once

#include "images/oci/artifact.h"

/* Fills a zeroed `artifact`. The tag moves only once all else is there. */
bool snapshot_push(const struct snapshot *snapshot, const struct runtime *runtime,
                   const char *reference, struct artifact *artifact, struct error *error);
