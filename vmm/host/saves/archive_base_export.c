/* Nothing that is written may depend on where in the packs an item is. */
#include "vmm/host/saves/archive_base.h"

#include <unistd.h>

#include "vmm/base/path.h"
#include "vmm/shared/packs/holdings.h"
#include "vmm/shared/protocol/archive_records.h"

struct exporter {
    struct packs *packs;
    struct compressor *compressor;
    struct wire_writer record;
};

static void exporter_close(struct exporter *exporter)
{
    packs_cleanup(&exporter->packs);
    wire_writer_clear(&exporter->record);
}

static bool put(struct exporter *exporter, enum archive_record type, struct error *error)
{
    size_t size = exporter->record.size;
    exporter->record.size = 0;
    return !exporter->compressor ||
           compressor_put(exporter->compressor, type, exporter->record.data, size, false, error);
}

static bool damaged(const char *name, struct error *error)
{
    scoped_free char *printable = path_printable(name);
    return failure(error,
                   "the snapshot's copy of the project's %s is damaged; use another snapshot",
                   printable);
}

static bool put_bytes(struct exporter *exporter, const char *name, const struct item *item,
                      struct error *error)
{
    scoped_blocks struct blocks blocks = {0};
    struct stat status;
    if (!packs_blocks(exporter->packs, item, &blocks, error))
        return false;
    if (fstat(blocks.fd, &status) < 0 || (uint64_t)status.st_size < item->offset + item->size)
        return damaged(name, error);

    struct digest digest = digest_start(item->size);
    while (blocks_next(&blocks)) {
        const struct wire_reader *block = &blocks.block;
        if (block->size == 0)
            return (item->pack & PACK_LINKED) || digest_equal(digest, item->digest) ||
                   damaged(name, error);
        digest = digest_extend(digest, blocks.offset, block->data, block->size);
        wire_put_u64(&exporter->record, blocks.offset);
        wire_put_raw(&exporter->record, block->data, block->size);
        if (!put(exporter, ARCHIVE_DATA, error))
            return false;
    }
    return failure_errno(error, "cannot read a pinned file");
}

static bool has_bytes(const struct item *item)
{
    return !S_ISDIR(item->mode) && item->pack && item->size > 0;
}

static bool same_bytes(const struct item *item, const struct item *lower)
{
    return item->size == lower->size && digest_equal(item->digest, lower->digest) &&
           has_bytes(item) == has_bytes(lower) && (item->mode & S_IFMT) == (lower->mode & S_IFMT);
}

/* An import marks every file as racy, and must export as what it came from. */
static uint32_t flags_of(const struct item *item)
{
    return item->flags & ~ITEM_RACY;
}

/* In every attribute, at any depth. If a listing is damaged they differ, and so it is reported. */
static bool is_identical(struct packs *packs, const struct item *item, const struct item *lower,
                         int depth)
{
    if (!item || !lower || !same_bytes(item, lower) || item->mode != lower->mode ||
        flags_of(item) != flags_of(lower) || item->inode != lower->inode ||
        item->modified != lower->modified || item->changed != lower->changed)
        return false;
    if (!S_ISDIR(item->mode) || (item->pack == lower->pack && item->offset == lower->offset))
        return true;

    struct listing_pair pair = {0};
    struct error ignored;
    bool identical = depth <= ITEM_DEPTH_LIMIT && packs_list(packs, item, &pair.first, &ignored) &&
                     packs_list(packs, lower, &pair.second, &ignored);
    while (identical && listing_pair_next(&pair, &item, &lower))
        identical = is_identical(packs, item, lower, depth + 1);
    return identical;
}

static bool put_entry(struct exporter *exporter, const char *name, const struct item *item,
                      const struct item *lower, int depth, struct error *error);

static bool put_children(struct exporter *exporter, const struct item *item,
                         const struct item *lower, int depth, struct error *error)
{
    struct listing_pair pair = {0};
    if (!packs_list(exporter->packs, item, &pair.first, error) ||
        (lower && !packs_list(exporter->packs, lower, &pair.second, error)))
        return false;
    for (const char *name; (name = listing_pair_next(&pair, &item, &lower));) {
        if (depth > ITEM_DEPTH_LIMIT)
            return damaged(name, error);
        if (is_identical(exporter->packs, item, lower, depth + 1))
            continue;
        if (!item)
            wire_put_text(&exporter->record, name);
        if (!(item ? put_entry(exporter, name, item, lower, depth + 1, error)
                   : put(exporter, ARCHIVE_GONE, error)))
            return false;
    }
    return put(exporter, ARCHIVE_CLOSE, error);
}

/* `lower` may be NULL. */
static bool put_entry(struct exporter *exporter, const char *name, const struct item *item,
                      const struct item *lower, int depth, struct error *error)
{
    struct wire_writer *record = &exporter->record;
    wire_put_text(record, name);
    wire_put_u32(record, item->mode);
    wire_put_u32(record, flags_of(item));
    wire_put_u64(record, item->inode);
    wire_put_u64(record, item->modified);
    wire_put_u64(record, item->changed);
    if (S_ISDIR(item->mode))
        return put(exporter, ARCHIVE_ITEM, error) &&
               put_children(exporter, item, lower, depth, error);

    enum archive_bytes bytes = !has_bytes(item)                   ? ARCHIVE_BYTES_NONE
                               : lower && same_bytes(item, lower) ? ARCHIVE_BYTES_AS_LOWER
                               : item->pack & PACK_LINKED         ? ARCHIVE_BYTES_OF_OBJECT
                                                                  : ARCHIVE_BYTES_FOLLOW;
    wire_put_u64(record, item->size);
    wire_put_u64(record, item->digest.low);
    wire_put_u64(record, item->digest.high);
    wire_put_u8(record, bytes);
    return put(exporter, ARCHIVE_ITEM, error) &&
           (bytes == ARCHIVE_BYTES_NONE || bytes == ARCHIVE_BYTES_AS_LOWER ||
            put_bytes(exporter, name, item, error));
}

bool archive_base_export(const struct entry *holder, struct compressor *compressor,
                         struct error *error)
{
    scoped(exporter_close) struct exporter exporter = {
        packs_open(holder->path, error), compressor, {0}};
    struct roots roots;
    if (!exporter.packs || !roots_read(exporter.packs, FILE_BASE, &roots, error))
        return false;
    if (!S_ISDIR(roots.lower.mode) || !S_ISDIR(roots.base.mode) || roots.delivery)
        return failure(error, "its project was still being pinned or synced; use another snapshot");
    wire_put_u32(&exporter.record, roots.flags & ROOTS_STALE);
    wire_put_u32(&exporter.record, roots.filled);
    return put(&exporter, ARCHIVE_BASE, error) &&
           put_entry(&exporter, "", &roots.lower, NULL, 0, error) &&
           put_entry(&exporter, "", &roots.base, &roots.lower, 0, error);
}

bool archive_base_share(const struct entry *target, const struct entry *holder)
{
    struct error unusable;
    scoped(packs_cleanup) struct packs *from = packs_open(holder->path, &unusable);
    scoped(packs_cleanup) struct packs *to = packs_open(target->path, &unusable);
    if (!from || !to || !archive_base_export(holder, NULL, &unusable))
        return false;
    if (pack_link_all(from, to, &unusable) &&
        linkat(packs_directory(from), FILE_BASE, packs_directory(to), FILE_BASE, 0) == 0)
        return true;
    pack_holdings_prune(&(struct pack_holdings){0}, to);
    return false;
}
