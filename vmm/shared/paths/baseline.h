/*
 * The baseline of a branch: how each path looked on the host when the server first served it,
 * or first said that it was missing. This is the front end's side; a server may be appending to
 * the same file meanwhile. Paths are relative to the share, whose root is "".
 *
 * A path has no record if the guest never asked for it, or if the journal was full. Whoever
 * applies changes should take an existing file with no record, or one below a directory that is
 * recorded as missing, for a conflict.
 */
#pragma once

#include <stdint.h>
#include <time.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/error.h"

/* There is no device number, as that differs between mounts of one directory. */
struct baseline_record {
    const char *path;
    uint32_t mode; /* type and permissions; 0, like all that follows, for a missing path */
    uint64_t inode;
    uint64_t size;
    struct timespec modified, changed;
};

enum baseline_change {
    BASELINE_UNCHANGED,
    BASELINE_ADDED,
    BASELINE_REMOVED,
    BASELINE_MODIFIED, /* written, replaced, or given another type or mode */
    BASELINE_ENTRIES,  /* a directory in which names were added, removed or replaced */
};

struct baseline;

/*
 * A missing journal is an empty baseline. Damaged records are passed over, as are paths with dot
 * entries or stray slashes. A monitor or an imported snapshot may have forged the rest.
 */
struct baseline *baseline_load(const char *journal_path, struct error *error);
void baseline_destroy(struct baseline *baseline);
DEFINE_CLEANUP(baseline)

/* One record for each path, in strcmp's order. Borrowed. */
const struct baseline_record *baseline_records(const struct baseline *baseline, size_t *count);
const struct baseline_record *baseline_find(const struct baseline *baseline, const char *path);

/*
 * Describes `path` below the directory `root_fd` as it is now, borrowing `path`. No symbolic link
 * is followed: whatever lies behind one is missing.
 */
bool baseline_observe(int root_fd, const char *path, struct baseline_record *now,
                      struct error *error);
enum baseline_change baseline_compare(const struct baseline_record *then,
                                      const struct baseline_record *now);

/* Makes the present state of `path` its baseline, from the next load on. */
bool baseline_record_again(const char *journal_path, int root_fd, const char *path,
                           struct error *error);
