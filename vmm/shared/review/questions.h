/*
 * What trusted code asks of cordon-reader, the jailed program that parses what a guest has written.
 * Each question is one frame on a conduit (conduit.h), and is answered by one READER_ANSWER or
 * READER_FAILURE. The asker checks every answer, as a guest may have taken the reader over.
 *
 * An "item" is a struct item as it is, of a tree in the packs that the reader may read. Both
 * programs come from one build, so nothing here has a version.
 */
#pragma once

#include <limits.h>

#include "vmm/base/wire.h"
#include "vmm/shared/packs/item.h"

enum reader_question {
    /*
     * Empty. The reader takes a guest's account of its changes (protocol/changes.h) from the stream
     * that it was started with. The answer is a struct reader_state. READER_ENTRY and READER_BLOCK
     * follow in the account's order, up to an entry of CHANGES_END or a READER_FAILURE.
     */
    ASK_CHANGES,

    /*
     * bytes old, bytes new. For each hunk: u32 lines that are alike before it, bytes heading, and
     * bytes that hold ' ', '-' or '+' for each of its lines.
     */
    ASK_HUNKS,
    /* bytes old, bytes new. The body of git's binary patch. */
    ASK_BINARY_PATCH,
    /*
     * bytes ancestor, ours and theirs; text our label and theirs; u8 favours theirs.
     * u8 the edits overlap, u8 undoing theirs would undo some of ours, bytes result.
     */
    ASK_MERGE,
    /* A text, of which the reader keeps a signature. u32 its number, from 1; or 0 for none. */
    ASK_SIGNATURE,
    /* The u32 numbers of one signature and of any others. A u8 percentage for each other. */
    ASK_SIMILARITY,

    /* item git directory. u8 some are unreadable; for each: text name and value, u8 loose, packed.
     */
    ASK_REFS,
    /* item git directory, sorted text list. Its packed-refs without those references. */
    ASK_PACKED_REFS_WITHOUT,
    /* Two items, each a `shallow` file. The lines of both, sorted and distinct. */
    ASK_SHALLOW_UNION,
    /* item git directory. u8 its configuration says SHA-256. */
    ASK_HASH_FORMAT,
    /* item `.git` file. text where it points, or "". */
    ASK_GIT_POINTER,
    /* Two items, each a git directory. u8 their indexes stage the same. */
    ASK_STAGED_SAME,
    /* item git directory, then the output of `ls-tree -r -t -z` and a NUL. u8 it stages that. */
    ASK_STAGED_AS_LISTED,
    /* item index, u32 user and group. The index after git_index_give_away. */
    ASK_INDEX_FOR_OWNER,
    /*
     * item git directory of the host, item that of the guest, u8 size of a hash. A text path for
     * each loose object that the guest lacks, and ""; then for each pack of which it lacks some:
     * text path less the extension, and bytes that name those objects in lines, or are empty for
     * all of them.
     */
    ASK_LACKING_OBJECTS,
    /*
     * item tree with what is in doubt, item tree without, item reference, text its path.
     * u8 it is whole as it is; text the newest whole commit in its log, or "".
     */
    ASK_MENDED_REF,
    /* A file. u8 it is a pointer of Git LFS; and if so text SHA-256, u64 size. */
    ASK_LFS_POINTER,

    READER_QUESTION_COUNT
};

enum reader_message {
    READER_ANSWER,
    READER_FAILURE, /* u8 the guest's stream broke, text */
    READER_ENTRY,   /* struct reader_entry, then the target of a symbolic link */
    READER_BLOCK,   /* u64 offset in the last entry's file, then one block */
};

struct reader_state {
    uint64_t delivery;
    uint32_t user, group;
};

struct reader_entry {
    uint64_t size, stamp;
    int64_t modified, changed;
    uint32_t type; /* enum changes_message */
    uint16_t permissions;
    uint8_t doubt, is_racy;
    char name[NAME_MAX + 1];
};

enum {
    READER_MESSAGE_LIMIT = 1 << 30,
    READER_GIT_LIST_LIMIT = 64 << 20, /* bytes of packed-refs or shallow */
    READER_REF_LIMIT = 1 << 20,
};

#define READER_MALFORMED                                                                           \
    "the sandbox's list of changes is malformed; fetch what you need with `cordon cp`, or drop "   \
    "it all with `cordon discard --purge`"

static inline void wire_put_item(struct wire_writer *writer, const struct item *item)
{
    wire_put_raw(writer, item, sizeof *item);
}

/* Only for questions: no item is ever taken from the reader. */
static inline struct item wire_get_item(struct wire_reader *reader)
{
    struct item item;
    wire_get_raw(reader, &item, sizeof item);
    return item;
}
