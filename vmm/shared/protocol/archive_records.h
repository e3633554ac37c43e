/*
 * The records of a snapshot's archive (docs/internals/formats.md), and what cordon-unpack-snapshot,
 * which reads them, and its caller say to each other.
 *
 * A snapshot's base (vmm/shared/packs/roots.h) as records of an archive. Its packs are never sent:
 * they hold dead versions of the user's files, and differ between two copies of the same trees.
 *
 *   base  = ARCHIVE_BASE entry entry
 *   entry = ARCHIVE_ITEM ARCHIVE_DATA*  |  ARCHIVE_ITEM (entry | ARCHIVE_GONE)* ARCHIVE_CLOSE
 *
 * The first entry is the lower tree. The second is the base, each directory of which names only
 * the children that differ from those of the lower tree's directory at that path. Names ascend.
 *
 *   ARCHIVE_BASE   u32 flags of the roots, of which only ROOTS_STALE; u32 their `filled`
 *   ARCHIVE_ITEM   text name, u32 mode, u32 flags, u64 inode, modified and changed; then, unless it
 *                  is a directory, u64 size, two u64 of digest, and u8 enum archive_bytes
 *   ARCHIVE_DATA   u64 offset, and one block that is not all zeros
 *   ARCHIVE_GONE   text name
 */
#pragma once

#include <stdint.h>

#define ARCHIVE_MAGIC "CORDONEX"
enum {
    ARCHIVE_VERSION_WITHOUT_BASE = 1, /* which 0.1.0 can read */
    ARCHIVE_VERSION = 2,
    ARCHIVE_FILE_LIMIT = 128,
    ARCHIVE_ITEM_LIMIT = 1 << 23,
    ARCHIVE_OBJECT_SIZE = 1 << 20, /* no smaller file is sent as ARCHIVE_BYTES_OF_OBJECT */
};

#define ARCHIVE_FILE_SIZE_LIMIT (UINT64_C(2048) << 30)

enum archive_record {
    ARCHIVE_START = 1,
    ARCHIVE_FILE,
    ARCHIVE_DATA,
    ARCHIVE_END,
    ARCHIVE_BASE,
    ARCHIVE_ITEM,
    ARCHIVE_GONE,
    ARCHIVE_CLOSE,
};

enum archive_bytes {
    ARCHIVE_BYTES_NONE,
    ARCHIVE_BYTES_FOLLOW,
    ARCHIVE_BYTES_OF_OBJECT, /* they follow, and the digest is of its name (PACK_LINKED) */
    ARCHIVE_BYTES_AS_LOWER,
};

/*
 * cordon-unpack-snapshot DIRECTORY whole|part LAYERS reads an archive or one part from stdin, and
 * writes its files and packs into that empty directory. Its stdout is a socket, which carries
 * frames:
 *
 *   ARCHIVE_START  out, of a whole archive: text snapshot.json
 *   ARCHIVE_PLAN   in: u64 bytes that the files may take, u64 bytes that a base may take, u8
 *                  whether a base may come, u8 whether a frozen project may, text name of the part,
 *                  and a list of the files that may come
 *   ARCHIVE_BASE   out: u32 flags, u32 `filled`, and the struct item of each of the two trees
 *   a tree         out: a frozen project (vmm/shared/protocol/tree.h)
 *   ARCHIVE_END    out: u64 bytes of the files' budget that it used
 */
enum {
    ARCHIVE_PLAN = 32
};
