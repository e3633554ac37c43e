/*
 * A snapshot on its way between machines (docs/internals/formats.md): as one archive, which
 * snapshots.h offers, or as a description and parts, which a registry stores apart. Both are the
 * same records.
 *
 * A part is one of the snapshot's files; or its base, whose name is FILE_BASE; or the frozen
 * project of a snapshot that 0.1.0 made, whose name is FILE_FROZEN.
 */
#pragma once

#include "vmm/host/saves/snapshots.h"
#include "vmm/host/store/frozen.h"
#include "vmm/shared/packs/roots.h"
#include "vmm/shared/protocol/archive_records.h"

/* Whatever named a directory, a host or a secret where it was made. Restrictions stay. */
void archive_drop_grants(struct specification *specification);

/* Its snapshot.json, without grants and without all that differs between two copies of it. */
json_t *archive_describe(const struct snapshot *snapshot);

/* Adds the names of its parts to `names`, and sorts them. */
void archive_list_parts(const struct snapshot *snapshot, struct text_list *names);

/* One compressed stream. It depends on the part's contents, and not on its name, holes or times. */
bool archive_write_part(const struct snapshot *snapshot, const struct runtime *runtime,
                        const char *name, int output, struct error *error);

/* A snapshot that is being put together in staging, from what a jailed unpacker makes. */
struct archive_import {
    struct snapshot *snapshot;
    const struct runtime *runtime;
    struct entry frozen;
    bool has_base;
    json_t *surveyed; /* the files whose checksums are known already */
    uint64_t received;
    uint64_t budget; /* of bytes, so that a small archive cannot fill the disk */
};

#define ARCHIVE_IMPORT_CLOSED ((struct archive_import){.frozen.lock = -1})
void archive_import_close(struct archive_import *import);

/* Fills a closed `snapshot` from what archive_describe made. It must outlive `import`. */
bool archive_import_begin(struct archive_import *import, struct snapshot *snapshot,
                          const struct runtime *runtime, json_t *description, const char *name,
                          struct error *error);

/* Fails unless the disk can take the files that have not been shared. Comes before any part. */
bool archive_import_find_room(struct archive_import *import, struct error *error);

/* Reads what archive_write_part wrote. */
bool archive_import_part(struct archive_import *import, const char *name, int input,
                         struct error *error);

/*
 * Takes a part from `holder`, which may be the snapshot that is being made, by a hard link. False,
 * with nothing changed, if another snapshot's does not have the checksum that the description
 * gives.
 */
bool archive_import_share(struct archive_import *import, const char *name,
                          const struct snapshot *holder, const char *held_name);

/* Checks that all is there and intact, and puts the snapshot on the shelf. */
bool archive_import_finish(struct archive_import *import, struct error *error);
