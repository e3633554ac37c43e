/*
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

#include "vmm/host/store/compression.h"
#include "vmm/host/store/store.h"
#include "vmm/shared/packs/roots.h"

enum archive_bytes {
    ARCHIVE_BYTES_NONE,
    ARCHIVE_BYTES_FOLLOW,
    ARCHIVE_BYTES_OF_OBJECT, /* they follow, and the digest is of its name (PACK_LINKED) */
    ARCHIVE_BYTES_AS_LOWER,
};

/* Fails if any file is not what its digest says. With no `compressor` it only checks that. */
bool archive_base_export(const struct entry *holder, struct compressor *compressor,
                         struct error *error);

/* Reads an untrusted base, whose ARCHIVE_BASE record is `first`, into a directory that has none. */
bool archive_base_import(const struct entry *target, struct wire_reader first,
                         struct decompressor *decompressor, struct error *error);

/* Gives it that of `holder` instead, by hard links, if that is intact. Else nothing changes. */
bool archive_base_share(const struct entry *target, const struct entry *holder);
