/*
 * A branch's changes, as frames (vmm/base/frame.h) on a socket. The host calls the last
 * function. guest-init calls the others, with descriptors of the overlay's upper directory and of
 * the merged view.
 *
 *   wish    = (CHANGES_KNOWN | CHANGES_WANTED)* CHANGES_END
 *   changes = CHANGES_STATE? entry* CHANGES_DOUBT? CHANGES_END
 *   entry   = CHANGES_DOUBT? leaf
 *           | opening entry* CHANGES_DOUBT? CHANGES_CLOSE
 *   opening = CHANGES_DIRECTORY | CHANGES_WHOLE_DIRECTORY | CHANGES_ANCHORED_DIRECTORY
 *   leaf    = CHANGES_FILE CHANGES_DATA* | CHANGES_WITHHELD | CHANGES_SYMLINK | CHANGES_REMOVED
 *
 * An entry's payload is: text name, u16 permission bits, u64 size of a file, u64 seconds and u32
 * nanoseconds of its modification time, text target of a symbolic link. A name is one component,
 * so the format has no way to spell a path. Names in a directory ascend in strcmp's order.
 *
 * An entry of a file or link ends with a u64 stamp and a u8 that says whether it is settled; the
 * exports that release 0.1.0 stored lack those two, and CHANGES_STATE. A stamp is a digest, never 0
 * or all ones, of the inode number, mode, size and times in the upper layer. It is settled if any
 * later write is sure to change it. What only shows through a renamed directory has the stamp 0.
 * A u64 time in nanoseconds, since which it has been as it is at this path, may follow those two.
 * A file that is withheld because the host did not ask for it never counts as settled.
 *
 * A file is cut into blocks of CHANGES_BLOCK_SIZE, and those that hold only zeros are left out.
 * Equal files therefore have equal frames. Devices, FIFOs and sockets count as removed.
 */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "vmm/base/error.h"
#include "vmm/base/text.h"

/* Distinct from every init_message and tree_message, as they share a connection. */
enum changes_message {
    CHANGES_FILE = 80,
    CHANGES_SYMLINK = 81,
    CHANGES_REMOVED = 82,
    CHANGES_DIRECTORY = 83,       /* what it does not list is as on the host */
    CHANGES_WHOLE_DIRECTORY = 84, /* what is not listed, at any depth, is gone */
    CHANGES_DATA = 85,            /* u64 offset, then one block */
    CHANGES_CLOSE = 86,           /* empty */
    CHANGES_END = 87,             /* empty */
    CHANGES_FAILED = 88,          /* text; may come at any point, and ends the stream */
    /* As CHANGES_FILE, but the host knows its stamp or did not ask for it, so no data follow. */
    CHANGES_WITHHELD = 89,
    /* u64 identifier of the branch's last delivery or 0; u32 user and group that own its files. */
    CHANGES_STATE = 90,
    CHANGES_KNOWN = 91,  /* from the host: any number of u64 stamps */
    CHANGES_WANTED = 92, /* from the host: text path */
    /* u8 changes_doubt, about the next leaf, or the names gone from the directory that ends next.
     */
    CHANGES_DOUBT = 93,
    CHANGES_ANCHORED_DIRECTORY = 94, /* as CHANGES_DIRECTORY, even within a whole one */
};

/* Whether an entry may be other than its writer meant it to be. See guest-init/branch/flush.h. */
enum changes_doubt {
    CHANGES_SURE = 0,
    CHANGES_BEING_WRITTEN = 1,      /* at this moment */
    CHANGES_DOUBTED_IF_CRASHED = 2, /* only the host knows whether the guest did */
    CHANGES_DOUBTED = 3,
};

/* Files that are open for writing. */
struct changes_writers {
    uint64_t *fingerprints;
    size_t count;
    int64_t earliest; /* of their times of change */
};

/* Which files the host wants the contents of. */
struct changes_wish {
    const uint64_t *known; /* not those with these stamps, which ascend */
    size_t known_count;
    /* With `selective`, only those at or below these paths, or inside any `.git`. */
    bool selective;
    struct text_list paths;
};

enum {
    CHANGES_BLOCK_SIZE = 64 << 10,
    CHANGES_DEPTH_LIMIT = 256, /* directories inside one another */
};

struct changes_state {
    uint64_t delivery;
    uint32_t user, group;

    /* For telling what is in doubt. A time is in nanoseconds, and 0 means never. */
    bool has_marks;
    struct changes_writers writers;
    int64_t written_since, doubted_since;
};

static inline int64_t changes_nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + time.tv_nsec);
}

/*
 * Makes the lower directory at `path` show through `directory`, which the overlay must not have
 * looked up yet. Clearing the opaque mark above would not do: the overlay remembers that mark, and
 * would not set it again on moving that directory over a deleted one, whose files would come back.
 */
bool changes_anchor(int directory, const char *path);

/* By the clock that dates files. */
int64_t changes_now(void);

/* The same through the overlay as in its upper layer, which an inode number is not. */
uint64_t changes_fingerprint(const char *name, const struct stat *status);
bool changes_is_listed(const struct changes_writers *writers, const char *name,
                       const struct stat *status);

/* Of an entry in the upper layer. A mark holds until the entry is written, and is never lowered. */
bool changes_mark(int directory, const char *name, enum changes_doubt doubt);
enum changes_doubt changes_find_mark(int directory, const char *name, const struct stat *status);

/* Of a file or link in the upper layer; 0 for anything else. */
uint64_t changes_stamp(const struct stat *status);

/* Waits, for a tick or two at most, until a write would get a later time. False if none would. */
bool changes_outlast(struct timespec changed);

/* Cheaply: false only if there is surely nothing worth keeping. */
bool changes_exist(int upper);

/*
 * Copies up the contents of every renamed directory. The overlay finds them by their old path
 * on the host, which applying the rename would take away.
 */
bool changes_settle(int upper, int merged, struct error *error);

/* Reads the wish, and sends what it asks for. A failure is also reported to the peer. */
bool changes_list(int socket, int upper, int merged, bool selective,
                  const struct changes_state *state, struct error *error);

/* Sends all of the wish but `selective`, which goes with the request. */
bool changes_ask(int socket, const struct changes_wish *wish, struct error *error);
