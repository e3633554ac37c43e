#include "vmm/host/branch/overlay.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/clock.h"
#include "vmm/base/path.h"
#include "vmm/base/units.h"
#include "vmm/host/reader/reader.h"
#include "vmm/shared/packs/holdings.h"
#include "vmm/shared/paths/host.h"
#include "vmm/shared/protocol/changes.h"

_Static_assert((int)CHANGES_BLOCK_SIZE == (int)ITEM_BLOCK_SIZE, "a frame is a block");

enum {
    ENTRY_LIMIT = 2000000,
    PATH_BYTES_LIMIT = 256 << 20, /* of all paths together */
    LARGE_FILE_LIMIT = 20000,     /* each takes a file of the host's, though it be all holes */

    /* For the whole list, so that a guest gains little by sending it drop by drop. */
    PATIENCE_MILLISECONDS = 5 * 60 * 1000,
    BYTES_THAT_EARN_A_MILLISECOND = 128,
    MOST_EARNED_MILLISECONDS = 55 * 60 * 1000,
    ENTRY_SIZE = 48, /* as a guest sends one, less its name */
};

/* Further names of a file in stock cost the guest nothing to send, but an apply writes each. */
#define REPEATED_BYTES_LIMIT (64 * GIBIBYTE)

static const struct item absent;
static const struct item unlisted = {.mode = S_IFDIR, .flags = ITEM_THROUGH};

static bool stock_below(struct overlay_stock *stock, struct packs *packs, const struct item *lower,
                        const struct item *guest, int depth, struct error *error)
{
    struct listing_pair pair = {0};
    if (depth > ITEM_DEPTH_LIMIT || (guest->pack == lower->pack && guest->offset == lower->offset))
        return true;
    if (!packs_list(packs, lower, &pair.first, error) ||
        !packs_list(packs, guest, &pair.second, error))
        return false;

    for (const struct item *under, *item; listing_pair_next(&pair, &under, &item);) {
        if (item && S_ISDIR(item->mode) &&
            !stock_below(stock, packs, under ?: &absent, item, depth + 1, error))
            return false;
        if (item && !S_ISDIR(item->mode) && item->inode &&
            (item->flags & (ITEM_GUEST | ITEM_RACY | ITEM_UNFETCHED)) == ITEM_GUEST)
            *array_append(stock->items, stock->count) = *item;
    }
    return true;
}

static int by_stamp(const void *first, const void *second)
{
    const struct item *one = first, *other = second;
    return (one->inode > other->inode) - (one->inode < other->inode);
}

bool overlay_take_stock(struct overlay_stock *stock, struct packs *packs, const struct item *lower,
                        const struct item *guest, struct error *error)
{
    if (guest->mode && !stock_below(stock, packs, lower, guest, 0, error))
        return false;
    if (stock->count > 0)
        qsort(stock->items, stock->count, sizeof *stock->items, by_stamp);

    size_t distinct = 0;
    for (size_t index = 0; index < stock->count; index++) {
        if (distinct == 0 || stock->items[distinct - 1].inode != stock->items[index].inode)
            stock->items[distinct++] = stock->items[index];
    }
    stock->count = pack_drop_wasteful(packs, stock->items, distinct);
    stock->stamps = allocate(stock->count + 1, sizeof *stock->stamps);
    for (size_t index = 0; index < stock->count; index++)
        stock->stamps[index] = stock->items[index].inode;
    return true;
}

void overlay_stock_clear(struct overlay_stock *stock)
{
    free(stock->items);
    free(stock->stamps);
    *stock = (struct overlay_stock){0};
}

struct parser {
    struct packer *packer;
    const struct item *lower; /* the root */
    const struct overlay_stock *stock;
    struct doubts *doubts;
    const struct overlay_source *source;
    int64_t started;
    uint64_t received;  /* bytes */
    struct frame frame; /* the reader's last message */
    bool is_unused;     /* it was only looked at */
    size_t entries, large_files, path_bytes;
    bool *taken; /* for each item in stock */
    uint64_t repeated_bytes;
};

static bool malformed(struct error *error)
{
    return failure(error, READER_MALFORMED);
}

static bool too_much(const char *what, const char *path, struct error *error)
{
    scoped_free char *printable = path_printable(path);
    return failure(error, "the branch holds %s, at %.200s; delete some in the sandbox", what,
                   printable);
}

static bool receive(struct parser *parser, struct error *error)
{
    if (parser->is_unused) {
        parser->is_unused = false;
        return true;
    }
    if (parser->received > parser->source->limit)
        return failure(error,
                       "the changes come to more than %s; delete some in the sandbox, or fetch "
                       "what you need with `cordon cp`",
                       units_format_size(parser->source->limit).text);
    int64_t earned =
        MIN(parser->received / BYTES_THAT_EARN_A_MILLISECOND, MOST_EARNED_MILLISECONDS);
    int64_t deadline = parser->source->deadline ?: parser->started + PATIENCE_MILLISECONDS + earned;
    if (reader_receive(packer_packs(parser->packer),
                       MIN(deadline, clock_milliseconds() + PATIENCE_MILLISECONDS), &parser->frame,
                       error))
        return true;
    if (error->code == ETIMEDOUT) {
        error_set(error, "the sandbox takes too long to list its changes; pause it, and try again");
        error->code = ETIMEDOUT;
    }
    return false;
}

/* Takes a file's data: whole blocks, in order, within its size. */
static bool take_blocks(struct parser *parser, struct item *file, struct error *error)
{
    struct wire_reader *block = &parser->frame.payload;
    if (!packer_begin(parser->packer, file, error))
        return false;
    for (uint64_t end = 0; receive(parser, error);) {
        parser->is_unused = parser->frame.type != READER_BLOCK;
        if (parser->is_unused)
            return packer_end(parser->packer, file, error);
        uint64_t offset = wire_get_u64(block);
        if (block->failed || !blocks_may_follow(file->size, end, offset, block->size))
            return malformed(error);
        end = offset + block->size;
        parser->received += block->size;
        if (!packer_add(parser->packer, file, offset, block->data, block->size, error))
            return false;
    }
    return false;
}

static bool take_from_stock(struct parser *parser, struct item *item)
{
    const struct overlay_stock *stock = parser->stock;
    const struct item *known =
        stock->count ? bsearch(item, stock->items, stock->count, sizeof *item, by_stamp) : NULL;
    if (!known || known->size != item->size || (known->mode & S_IFMT) != (item->mode & S_IFMT))
        return false;
    bool *taken = &parser->taken[known - stock->items];
    parser->repeated_bytes += *taken ? item->size : 0;
    *taken = true;
    item->digest = known->digest;
    item->pack = known->pack;
    item->offset = known->offset;
    item->flags = ITEM_GUEST | (known->flags & ITEM_GIT_INDEX);
    return true;
}

static bool make_item(const struct reader_entry *entry, const struct wire_reader *target,
                      struct item *item)
{
    *item = (struct item){.size = entry->size,
                          .inode = entry->stamp,
                          .modified = entry->modified,
                          .changed = entry->changed,
                          .mode = entry->permissions & ACCESSPERMS,
                          .flags = ITEM_GUEST | (entry->is_racy ? ITEM_RACY : 0)};
    switch (entry->type) {
    case CHANGES_FILE:
    case CHANGES_WITHHELD:
        item->mode |= S_IFREG;
        return true;
    case CHANGES_SYMLINK:
        item->mode = S_IFLNK | ACCESSPERMS;
        item->size = target->size;
        return item->size > 0 && item->size < PATH_MAX && !memchr(target->data, 0, target->size);
    case CHANGES_DIRECTORY:
    case CHANGES_WHOLE_DIRECTORY:
    case CHANGES_ANCHORED_DIRECTORY:
        *item = (struct item){.mode = S_IFDIR | item->mode, .flags = ITEM_GUEST};
        item->flags |= entry->type == CHANGES_WHOLE_DIRECTORY ? ITEM_OPAQUE : 0;
        return true;
    default:
        *item = absent;
        return entry->type == CHANGES_REMOVED;
    }
}

static bool check_limits(struct parser *parser, const char *path, const struct item *item,
                         struct error *error)
{
    parser->path_bytes += strlen(path);
    if (strlen(path) >= PATH_MAX)
        return too_much("paths that are too long", path, error);
    if (item->size > ITEM_SIZE_LIMIT)
        return too_much("files of more than a tebibyte", path, error);
    if (parser->repeated_bytes > REPEATED_BYTES_LIMIT)
        return too_much("too many hard links to large files", path, error);
    parser->large_files += item->size >= PACKER_LARGE_SIZE;
    if (++parser->entries > ENTRY_LIMIT || parser->path_bytes > PATH_BYTES_LIMIT ||
        parser->large_files > LARGE_FILE_LIMIT)
        return too_much("too many files", path, error);
    return true;
}

static bool take_leaf(struct parser *parser, uint32_t type, struct item *item, struct error *error)
{
    if (type == CHANGES_FILE)
        return take_blocks(parser, item, error);
    if (type == CHANGES_REMOVED || take_from_stock(parser, item))
        return true;
    if (type == CHANGES_SYMLINK)
        return packer_put_bytes(parser->packer, parser->frame.payload.data, item->size, item,
                                error);
    item->digest = item->size ? (struct digest){item->inode, 0} : digest_start(0);
    item->flags |= item->size ? ITEM_UNFETCHED : 0;
    return true;
}

/* Leaves the target of a link in the frame. */
static bool receive_entry(struct parser *parser, struct reader_entry *entry, struct error *error)
{
    struct wire_reader *payload = &parser->frame.payload;
    if (!receive(parser, error))
        return false;
    wire_get_raw(payload, entry, sizeof *entry);
    if (parser->frame.type != READER_ENTRY || payload->failed || entry->name[NAME_MAX] ||
        entry->doubt > CHANGES_DOUBTED)
        return malformed(error);
    parser->received += ENTRY_SIZE + strlen(entry->name) + payload->size;
    return true;
}

static void note_doubt(struct parser *parser, uint8_t doubt, const char *path, struct item *item)
{
    struct doubts *doubts = parser->doubts;
    if (doubt != CHANGES_SURE && S_ISREG(item->mode))
        item->flags |= ITEM_UNFINISHED;
    if (doubts && doubt >= (doubts->after_crash ? CHANGES_DOUBTED_IF_CRASHED : CHANGES_DOUBTED))
        edits_add(&doubts->found, path, item);
}

/* A directory: what shows through of the lower tree, and what the guest had there before. */
struct level {
    const char *path;
    int depth;
    const struct item *lower, *previous;
};

static bool take_directory(struct parser *parser, const struct level *level, struct item *item,
                           struct error *error);

static bool take_anchored(struct parser *parser, struct level level, struct item *item,
                          struct error *error)
{
    struct item lower;
    if (!packs_find(packer_packs(parser->packer), parser->lower, level.path, &lower, error))
        return false;
    level.lower = S_ISDIR(lower.mode) ? &lower : item_is_through(&lower) ? &unlisted : &absent;
    item->flags |= level.lower->flags & ITEM_THROUGH;
    size_t entries = parser->entries;
    if (!take_directory(parser, &level, item, error))
        return false;
    /* Until the guest writes in it, it is the host's like any other that is read through. */
    if (parser->entries == entries && S_ISDIR(lower.mode) && item_is_through(&lower))
        *item = lower;
    return true;
}

static bool take_entry(struct parser *parser, const struct reader_entry *entry, struct level *level,
                       const struct item *parent, struct item *item, struct error *error)
{
    if (!make_item(entry, &parser->frame.payload, item))
        return malformed(error);
    if (!check_limits(parser, level->path, item, error))
        return false;
    if (!S_ISDIR(item->mode))
        return take_leaf(parser, entry->type, item, error);
    if (entry->type == CHANGES_ANCHORED_DIRECTORY)
        return take_anchored(parser, *level, item, error);

    item->flags |= parent->flags & ITEM_OPAQUE;
    if (item_is_through(parent))
        level->lower = &unlisted;
    if ((item->flags & ITEM_OPAQUE) || !S_ISDIR(level->lower->mode))
        level->lower = &absent;
    item->flags |= level->lower->flags & ITEM_THROUGH;
    return take_directory(parser, level, item, error);
}

static bool take_directory(struct parser *parser, const struct level *level, struct item *item,
                           struct error *error)
{
    struct packs *packs = packer_packs(parser->packer);
    scoped_draft struct draft draft = {0};
    struct listing lower, previous;
    if (!packs_list(packs, level->lower, &lower, error) ||
        !packs_list(packs, level->previous, &previous, error))
        return false;

    struct reader_entry entry;
    size_t next = 0;
    for (char last[sizeof entry.name] = ""; receive_entry(parser, &entry, error);) {
        bool ends = entry.type == (level->depth ? CHANGES_CLOSE : CHANGES_END);
        const char *name = entry.name;
        if (!ends && (level->depth > CHANGES_DEPTH_LIMIT || fs_host_check_name(name) < 0 ||
                      strcmp(name, last) <= 0))
            return malformed(error);
        for (; next < lower.count && (ends || strcmp(listing_name(&lower, next), name) < 0); next++)
            draft_add(&draft, listing_name(&lower, next), &lower.children[next].item);
        if (ends) {
            bool put = packer_put_directory(parser->packer, &draft, level->previous, item, error);
            note_doubt(parser, entry.doubt, level->path, item);
            return put;
        }

        bool covers = next < lower.count && text_equal(listing_name(&lower, next), name);
        scoped_free char *path = path_join(level->path, name);
        struct level below = {path, level->depth + 1,
                              covers ? &lower.children[next++].item : &absent,
                              listing_find(&previous, name) ?: &absent};
        struct item child;
        if (!take_entry(parser, &entry, &below, item, &child, error))
            return false;
        if (!S_ISDIR(child.mode))
            note_doubt(parser, entry.doubt, path, &child);
        if (child.mode || item_is_through(item))
            draft_add(&draft, name, &child);
        memcpy(last, name, sizeof last);
    }
    return false;
}

static bool take_state(struct parser *parser, struct overlay_state *state, struct error *error)
{
    struct reader_state told;
    if (!receive(parser, error))
        return false;
    wire_get_raw(&parser->frame.payload, &told, sizeof told);
    *state = (struct overlay_state){told.delivery, told.user, told.group};
    return (parser->frame.type == READER_ANSWER && wire_finished(&parser->frame.payload)) ||
           malformed(error);
}

bool overlay_read(struct packer *packer, const struct overlay_source *source,
                  const struct item *lower, const struct overlay_stock *stock, struct item *guest,
                  struct overlay_state *state, struct doubts *doubts, struct error *error)
{
    scoped_free bool *taken = allocate(stock->count + 1, sizeof *taken);
    struct parser parser = {.packer = packer,
                            .lower = lower,
                            .stock = stock,
                            .doubts = doubts,
                            .source = source,
                            .started = clock_milliseconds(),
                            .taken = taken};
    const struct level top = {"", 0, lower, guest->mode ? guest : lower};
    struct item root = {.mode = lower->mode};
    reader_begin_changes(packer_packs(packer), source->stream);
    if (!take_state(&parser, state, error) || !take_directory(&parser, &top, &root, error) ||
        !packer_flush(packer, error)) {
        reader_dismiss(packer_packs(packer));
        return false;
    }
    *guest = root;
    return true;
}
