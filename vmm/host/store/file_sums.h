/* Checksums of a machine's files, each a JSON object: "checksum", "bytes", and what stat said. */
#pragma once

#include <jansson.h>

#include "vmm/host/store/store.h"

/* A file that is unchanged from `known`, which may be NULL, is not read again. */
json_t *file_sums_take(const struct entry *entry, const char *name, json_t *known,
                       struct error *error);

/* Whether two sums, either of which may be NULL, have the same checksum. */
bool file_sums_equal(json_t *first, json_t *second);
