/*
 * A tree of files that never changes, as git keeps one: an item describes a file, a link or a
 * directory, and says where in a pack its bytes are. A directory's bytes list its children. So one
 * item stands for a whole tree, and a changed tree shares all the rest with the old one.
 *
 * These structures are stored as they are; docs/internals/formats.md has the layout.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

struct digest {
    uint64_t low, high;
};

enum item_flag {
    /*
     * It is not pinned, but read through from the host. Such a file has no bytes. Such a directory
     * lists only the children that are known better than that, and one that is known to be gone
     * has no mode.
     */
    ITEM_THROUGH = 1 << 0,
    /* It changed so shortly before it was read that its times may not show the next change. */
    ITEM_RACY = 1 << 1,
    /* `inode` may be another file's too. */
    ITEM_SHARED_INODE = 1 << 2,
    /* It is in the guest's upper layer, and `inode` is its stamp there
     * (vmm/shared/protocol/changes.h). */
    ITEM_GUEST = 1 << 3,
    /* A guest's file whose bytes were not asked for. The digest comes from its stamp. */
    ITEM_UNFETCHED = 1 << 4,
    /* A guest's directory through which nothing of the lower layer shows. */
    ITEM_OPAQUE = 1 << 5,
    /* In a base: the guest may have built on another version. It may have no mode. */
    ITEM_UNCERTAIN = 1 << 6,
    /* A git index, whose entries the guest is to see with its own user as their owner. */
    ITEM_GIT_INDEX = 1 << 7,
    /* In a base: it came after the guest last looked, so it does not go with its directory. */
    ITEM_UNSEEN = 1 << 8,
    /* In kept work: an unchanged file, whose bytes were not kept. */
    ITEM_DROPPED = 1 << 16,

    ITEM_FLAGS = (1 << 9) - 1, /* those that an archive may hold */

    /* A guest's file that may have been read half written. */
    ITEM_UNFINISHED = 1 << 20,
    /* The directory in a guest's tree that holds what is in doubt (vmm/host/branch/doubts.h). */
    ITEM_DOUBTS = 1 << 21,
};

/* The flags that make two items differ, whatever their bytes. */
enum {
    ITEM_SIGNIFICANT = ITEM_THROUGH | ITEM_UNCERTAIN
};

/* Zeroed, it is absent. */
struct item {
    uint64_t size;        /* of a file, a link's target or a directory's listing */
    struct digest digest; /* of those bytes; of a directory, of all that counts as a change in it */
    uint64_t pack, offset;
    uint64_t inode;            /* on the host; 0 for a file that Cordon made up */
    int64_t modified, changed; /* in nanoseconds since the epoch */
    uint32_t mode;             /* type and permissions */
    uint32_t flags;
};

/* In a listing, which is a u64 count, that many of these in strcmp's order, and the names. */
struct child {
    struct item item;
    uint64_t name_offset; /* from the start of the names, each of which ends with a NUL */
};

enum {
    ITEM_DEPTH_LIMIT = 256, /* directories inside one another */
    ITEM_BLOCK_SIZE = 64 << 10,
};

/* No larger file is taken from a guest or an archive, holes included. */
#define ITEM_SIZE_LIMIT (UINT64_C(1) << 40)

static inline bool digest_equal(struct digest first, struct digest second)
{
    return first.low == second.low && first.high == second.high;
}

/* All that git keeps of a mode, and so all that counts as a change. */
static inline uint32_t item_git_mode(uint32_t mode)
{
    return S_ISREG(mode) ? S_IFREG | (mode & S_IXUSR ? 0755 : 0644) : mode & S_IFMT;
}

static inline bool item_is_through(const struct item *item)
{
    return item->flags & ITEM_THROUGH;
}

/* Whether git would see no change from one to the other, at any depth. */
static inline bool item_same(const struct item *first, const struct item *second)
{
    return item_git_mode(first->mode) == item_git_mode(second->mode) &&
           (first->flags & ITEM_SIGNIFICANT) == (second->flags & ITEM_SIGNIFICANT) &&
           digest_equal(first->digest, second->digest);
}

/* A time in nanoseconds, clamped to what fits, and back. */
int64_t item_time_of(struct timespec time);
struct timespec item_timespec(int64_t nanoseconds);

/* The attributes of a host file, with no bytes yet. */
struct item item_of_status(const struct stat *status);
/* Whether the host's file is surely still the one that `item` was made of. */
bool item_matches_status(const struct item *item, const struct stat *status);
/* Likewise, with the result of item_of_status. */
bool item_is_unchanged(const struct item *item, const struct item *now);
