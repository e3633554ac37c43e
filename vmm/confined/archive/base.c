/*
 * This checks only what it needs in order to go on. What a tree may hold is checked outside the
 * jail, by vmm/host/saves/archive_base_admit.c.
 */
#include "vmm/confined/archive/base.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "vmm/base/io.h"
#include "vmm/shared/packs/packer.h"
#include "vmm/shared/protocol/archive_records.h"

enum {
    COST_OF_A_RECORD = 512,
    /* Such a file may get a pack to itself, though it is all one hole. */
    LARGE_SIZE = ARCHIVE_OBJECT_SIZE,
    LARGE_LIMIT = 1 << 17,
    DRAFTED_LIMIT = 256 << 20,
};

struct importer {
    struct packs *packs;
    struct packer *packer;
    struct decompressor *decompressor;
    struct frame record; /* the next one, which nothing has used yet */
    uint64_t budget;     /* of bytes on the disk */
    uint64_t items, large_files;
    uint64_t drafted; /* bytes of memory, in the directories that are open */
};

static void importer_close(struct importer *importer)
{
    packer_cleanup(&importer->packer);
    packs_cleanup(&importer->packs);
}

static bool invalid(const char *what, struct error *error)
{
    return failure(error, "its project holds %s", what);
}

/* An archive does not declare the trees' size, so it may use half of the space that is free. */
static bool advance(struct importer *importer, struct error *error)
{
    if (!decompressor_get(importer->decompressor, &importer->record, error))
        return false;
    uint64_t size = importer->record.payload.size;
    uint64_t cost =
        COST_OF_A_RECORD + (importer->record.type == ARCHIVE_DATA ? roundup(size, 4096) : size);
    if (cost > importer->budget)
        return failure(error, "its project would fill over half of the free space; make room");
    importer->budget -= cost;
    return true;
}

/* An object gets a pack of its own kind, so that compaction and export leave its digest alone. */
static int create_object(struct importer *importer, struct item *item, struct error *error)
{
    io_random(&item->pack, sizeof item->pack);
    item->pack |= PACK_LINKED;
    scoped_fd int fd = openat(packs_directory(importer->packs), pack_name_of(item->pack).text,
                              O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 && ftruncate(fd, (off_t)item->size) == 0)
        return take_fd(&fd);
    error_set_errno(error, "cannot store its project");
    return -1;
}

/* Into the file `object`, or with -1 through the packer. */
static bool take_blocks(struct importer *importer, int object, struct item *item,
                        struct error *error)
{
    struct wire_reader *block = &importer->record.payload;
    for (uint64_t next = 0; advance(importer, error);) {
        if (importer->record.type != ARCHIVE_DATA)
            return true;
        uint64_t offset = wire_get_u64(block);
        if (block->failed || !blocks_may_follow(item->size, next, offset, block->size))
            return invalid("data that is out of place", error);
        next = offset + block->size;
        if (!(object >= 0
                  ? io_write_at(object, block->data, block->size, offset, error)
                  : packer_add(importer->packer, item, offset, block->data, block->size, error)))
            return false;
    }
    return false;
}

static bool take_bytes(struct importer *importer, bool is_object, struct item *item,
                       struct error *error)
{
    if (item->size >= LARGE_SIZE && ++importer->large_files > LARGE_LIMIT)
        return invalid("too many large files", error);
    if (is_object) {
        scoped_fd int object = create_object(importer, item, error);
        return object >= 0 && take_blocks(importer, object, item, error);
    }
    const struct digest claimed = item->digest;
    return packer_begin(importer->packer, item, error) && take_blocks(importer, -1, item, error) &&
           packer_end(importer->packer, item, error) &&
           (digest_equal(claimed, item->digest) || invalid("a damaged file", error));
}

static bool take_leaf(struct importer *importer, const struct item *lower, struct item *item,
                      struct error *error)
{
    struct wire_reader *record = &importer->record.payload;
    item->size = wire_get_u64(record);
    item->digest.low = wire_get_u64(record);
    item->digest.high = wire_get_u64(record);
    uint8_t bytes = wire_get_u8(record);
    if (!wire_finished(record) || item->size > ITEM_SIZE_LIMIT)
        return invalid("an invalid file", error);

    if (bytes == ARCHIVE_BYTES_FOLLOW && item->size > 0)
        return take_bytes(importer, false, item, error);
    if (bytes == ARCHIVE_BYTES_OF_OBJECT && item->size >= LARGE_SIZE)
        return take_bytes(importer, true, item, error);
    if (bytes == ARCHIVE_BYTES_AS_LOWER && lower && lower->pack && lower->size == item->size &&
        (lower->mode & S_IFMT) == (item->mode & S_IFMT) &&
        digest_equal(lower->digest, item->digest)) {
        item->pack = lower->pack;
        item->offset = lower->offset;
        return advance(importer, error);
    }

    if (bytes != ARCHIVE_BYTES_NONE)
        return invalid("an invalid file", error);
    if (S_ISREG(item->mode) && item->size == 0 &&
        !(item->flags & (ITEM_SIGNIFICANT | ITEM_UNFETCHED)))
        item->digest = digest_start(0);
    return advance(importer, error);
}

static bool take_entry(struct importer *importer, int depth, const struct item *lower,
                       struct item *item, struct error *error);

/* One directory, as it is merged from the lower tree's and the records. */
struct merge {
    struct draft draft;
    struct listing lower;
    size_t index;
    char name[NAME_MAX + 1]; /* of the last record */
};

static void merge_close(struct merge *merge)
{
    draft_clear(&merge->draft);
}

static bool keep(struct importer *importer, struct merge *merge, const char *name,
                 const struct item *item, struct error *error)
{
    draft_add(&merge->draft, name, item);
    importer->drafted += sizeof(struct child) + strlen(name) + 1;
    return importer->drafted <= DRAFTED_LIMIT || invalid("too large a directory", error);
}

/* The lower tree's children that come before `name`, or with NULL all the rest. */
static bool keep_unchanged(struct importer *importer, struct merge *merge, const char *name,
                           struct error *error)
{
    for (; merge->index < merge->lower.count; merge->index++) {
        const char *other = listing_name(&merge->lower, merge->index);
        if (name && strcmp(other, name) >= 0)
            break;
        if (!keep(importer, merge, other, &merge->lower.children[merge->index].item, error))
            return false;
    }
    return true;
}

static bool take_child(struct importer *importer, struct merge *merge, int depth,
                       struct error *error)
{
    const char *name = wire_get_text(&importer->record.payload);
    if (strlen(name) > NAME_MAX || strcmp(name, merge->name) <= 0)
        return invalid("a name that is invalid or out of order", error);
    if (depth++ > ITEM_DEPTH_LIMIT)
        return invalid("too long a path", error);
    name = memcpy(merge->name, name, strlen(name) + 1);
    if (!keep_unchanged(importer, merge, name, error))
        return false;

    const struct item *lower = listing_find(&merge->lower, name);
    merge->index += lower != NULL;
    if (importer->record.type == ARCHIVE_GONE)
        return lower && wire_finished(&importer->record.payload)
                   ? advance(importer, error)
                   : invalid("the removal of what it never had", error);
    struct item item;
    return take_entry(importer, depth, lower, &item, error) &&
           keep(importer, merge, name, &item, error);
}

static bool take_directory(struct importer *importer, int depth, const struct item *lower,
                           struct item *item, struct error *error)
{
    scoped(merge_close) struct merge merge = {0};
    const uint64_t drafted = importer->drafted;
    if (!wire_finished(&importer->record.payload))
        return invalid("an invalid directory", error);
    if ((lower && !packs_list(importer->packs, lower, &merge.lower, error)) ||
        !advance(importer, error))
        return false;
    while (importer->record.type != ARCHIVE_CLOSE) {
        if (!take_child(importer, &merge, depth, error))
            return false;
    }
    if (!keep_unchanged(importer, &merge, NULL, error))
        return false;
    importer->drafted = drafted;
    /* What follows a root is the caller's to read. */
    return packer_put_directory(importer->packer, &merge.draft, lower, item, error) &&
           (depth == 0 || advance(importer, error));
}

/* Its name has been read. `lower` may be NULL. */
static bool take_entry(struct importer *importer, int depth, const struct item *lower,
                       struct item *item, struct error *error)
{
    struct wire_reader *record = &importer->record.payload;
    if (importer->record.type != ARCHIVE_ITEM)
        return invalid("a record that is out of place", error);
    if (++importer->items > ARCHIVE_ITEM_LIMIT)
        return invalid("too many files", error);
    *item = (struct item){0};
    item->mode = wire_get_u32(record);
    item->flags = wire_get_u32(record);
    item->inode = wire_get_u64(record);
    item->modified = (int64_t)wire_get_u64(record);
    item->changed = (int64_t)wire_get_u64(record);

    if (item->flags & ~ITEM_FLAGS)
        return failure(error, "its project is newer than this Cordon; upgrade Cordon");
    if (S_ISDIR(item->mode))
        return take_directory(importer, depth, lower, item, error);
    if (depth == 0)
        return invalid("a file of an invalid kind", error);
    item->flags |= ITEM_RACY;
    return take_leaf(importer, lower, item, error);
}

static bool take_tree(struct importer *importer, const struct item *lower, struct item *root,
                      struct error *error)
{
    return advance(importer, error) &&
           (!*wire_get_text(&importer->record.payload) || invalid("no root", error)) &&
           take_entry(importer, 0, lower, root, error) && packer_flush(importer->packer, error);
}

bool base_unpack(const char *directory, struct wire_reader first, struct decompressor *decompressor,
                 uint64_t budget, struct wire_writer *report, struct error *error)
{
    wire_put_u64(report, wire_get_u64(&first));
    if (!wire_finished(&first))
        return invalid("an invalid first record", error);
    scoped(importer_close) struct importer importer = {
        .packs = packs_open(directory, error), .decompressor = decompressor, .budget = budget};
    if (!importer.packs)
        return false;
    importer.packer = packer_create(importer.packs);
    struct item trees[2];
    if (!take_tree(&importer, NULL, &trees[0], error) ||
        !take_tree(&importer, &trees[0], &trees[1], error))
        return false;
    wire_put_raw(report, trees, sizeof trees);
    return true;
}
