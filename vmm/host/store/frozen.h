/*
 * Frozen projects, on which release 0.1.0's copies stand until migration.h pins them. Its snapshots
 * keep theirs, and are exported and imported with it.
 */
#pragma once

#include "vmm/host/store/compression.h"
#include "vmm/host/store/store.h"

/* An empty file. Whatever needs a frozen project holds a hard link to its one. */
#define FILE_FROZEN "frozen"

/* The directory of its files. Allocated. */
char *frozen_path(const struct runtime *runtime, const char *identifier);

/* Keeps it for as long as `holder` exists. `identifier` may be NULL, for none. */
bool frozen_pin(const struct runtime *runtime, const char *identifier, const struct entry *holder,
                struct error *error);

/* Deletes those that are neither pinned nor locked. */
bool frozen_collect(const struct runtime *runtime, size_t *count, struct error *error);

/* As a tree (vmm/shared/protocol/tree.h) within an archive. */
bool frozen_export(const struct runtime *runtime, const char *identifier,
                   struct compressor *compressor, struct error *error);

/* Reads an untrusted tree from a `stream` whose `first` frame has been read, and gives it an
 * identifier. */
bool frozen_import(struct entry *frozen, const struct runtime *runtime, const struct frame *first,
                   int stream, char **identifier, struct error *error);
