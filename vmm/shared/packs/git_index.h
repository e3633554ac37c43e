/*
 * Git's index: versions 2 to 4, with SHA-1 or SHA-256, sparse or split. The bytes may be a guest's.
 * As in git itself, the checksum is not verified.
 */
#pragma once

#include "vmm/base/wire.h"

#include <limits.h>

/* For callers that load one. It is that of some ten million files. */
enum {
    GIT_INDEX_SIZE_LIMIT = 256 << 20
};

enum git_index_flag {
    GIT_INDEX_INTENDED = 1 << 29, /* by `git add -N` */
};

/* It lasts until the cursor moves. */
struct git_index_record {
    const char *path; /* unchecked; that of a sparse directory ends with a slash */
    uint32_t mode;
    const uint8_t *hash;
    unsigned stage;
    uint32_t flags;
    size_t offset; /* in the index */
};

/* It borrows the bytes and owns nothing, so a copy goes on from the same place. */
struct git_index_cursor {
    uint32_t version, count;
    size_t hash_size;
    /* Unless "", the file beside this one that has the other entries: see git_index_flatten. */
    char shared_name[sizeof "sharedindex." + 64];
    bool is_flat; /* git_index_flatten would drop nothing that matters */

    const uint8_t *bytes;
    size_t size, position, extensions;
    uint32_t passed;
    size_t path_length;
    char path[PATH_MAX];
};

/* Checks the whole structure. False if it is no index. */
bool git_index_start(struct git_index_cursor *cursor, const void *bytes, size_t size);
/* False after the last entry. */
bool git_index_next(struct git_index_cursor *cursor, struct git_index_record *record);

/* SHA-1 or SHA-256, whichever has that size. */
void git_index_hash(const uint8_t *bytes, size_t size, size_t hash_size, uint8_t *hash);

/*
 * Makes `user` and `group` the owner in every entry and updates the checksum, so that git takes
 * files with that owner for unchanged. If it is no index, returns false and changes nothing.
 */
bool git_index_give_away(uint8_t *bytes, size_t size, uint32_t user, uint32_t group);

/*
 * Whether both stage the same, whatever their versions and stat data. False too where that cannot
 * be told: one is no index, is split, or has a sparse directory whose files the other lists.
 */
bool git_index_same_staged(const void *first, size_t first_size, const void *second,
                           size_t second_size);

/*
 * Fills the empty `flat` with the same index in one file, without the caches that hold on one
 * machine only. `shared` is the file that `index->shared_name` names, if any. Both cursors are at
 * their start. False if the two do not fit together.
 */
bool git_index_flatten(const struct git_index_cursor *index, const struct git_index_cursor *shared,
                       struct wire_writer *flat);
