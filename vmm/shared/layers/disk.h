/*
 * A copy-on-write disk: a chain of sealed layers under one open layer, which is created at the
 * first write. Like a drive with a volatile cache, it may lose what was not flushed if its
 * process dies. Not thread-safe.
 *
 * A request that fails with the code ENOSPC or EDQUOT has lost nothing, and can be made again.
 */
#pragma once

#include "vmm/base/cleanup.h"
#include "vmm/base/text.h"
#include "vmm/base/vectors.h"
#include "vmm/shared/layers/layer.h"

struct disk;

struct disk_config {
    const char *directory;
    const char *new_directory; /* where its own layers go, until they are moved; NULL: the same */
    const struct text_list *names; /* of the files in it, sorted */
    const char *kind;
    uint32_t generation; /* of the layer to write */
    bool durable;        /* flush to the host's device, not only to its cache */
};

struct disk *disk_open(const struct disk_config *config, struct error *error);

/* A plain file as a read-only disk. */
struct disk *disk_open_image(const char *path, struct error *error);

void disk_destroy(struct disk *disk);
DEFINE_CLEANUP(disk)

uint64_t disk_block_count(const struct disk *disk);
bool disk_is_read_only(const struct disk *disk);

/* Each refuses anything but whole blocks within the disk. The data is consumed. */
bool disk_read(struct disk *disk, uint64_t block, struct vectors *data, struct error *error);
bool disk_write(struct disk *disk, uint64_t block, struct vectors *data, struct error *error);
/* The blocks read as zeros afterwards. */
bool disk_discard(struct disk *disk, uint64_t block, uint64_t count, struct error *error);

bool disk_flush(struct disk *disk, struct error *error);

/* Seals the open layer, if there is one. Later writes go to a layer of `generation`. */
bool disk_freeze(struct disk *disk, uint32_t generation, struct error *error);

/*
 * Opens the sealed layers again, for reading only, to let go of those that were moved or that
 * compaction replaced. All that it sealed must have been moved to `directory`.
 */
bool disk_reload(struct disk *disk, struct error *error);

/* Seals the layer at `path` as of its last flush, if its writer or the power failed first. */
bool disk_recover_layer(const char *path, struct error *error);
