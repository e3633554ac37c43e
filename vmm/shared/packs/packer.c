/*
 * Small files follow one another in one pack, so that pinning a project makes few files. Listings
 * have a pack of their own, so that walking a tree touches few pages. A large file has one to
 * itself, so that it can share blocks with the original, and goes as soon as nothing needs it.
 */
#include "vmm/shared/packs/packer.h"

#include "vmm/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    LINKED_SIZE = 1 << 20,
    PACK_SIZE = 256 << 20, /* after which another is begun */
    GATHERED_SIZE = 512 << 10,
};

struct output {
    int fd; /* -1 until it is needed */
    uint64_t pack;
    uint64_t written; /* the position of `gathered` */
    struct wire_writer gathered;
};

struct known {
    struct digest digest;
    uint64_t pack, offset; /* 0: a free slot */
};

struct packer {
    struct packs *packs;
    struct output small, large, listings;
    bool has_written;

    struct item shared_root; /* not yet in `known` */
    bool shares;
    struct known *known; /* open addressing */
    size_t known_count, known_capacity;
    struct wire_writer contents;
};

struct packer *packer_create(struct packs *packs)
{
    struct packer *packer = allocate(1, sizeof *packer);
    packer->packs = packs;
    packer->small.fd = packer->large.fd = packer->listings.fd = -1;
    return packer;
}

static void output_close(struct output *output)
{
    close_fd(&output->fd);
    wire_writer_clear(&output->gathered);
    output->written = 0;
}

void packer_destroy(struct packer *packer)
{
    output_close(&packer->small);
    output_close(&packer->large);
    output_close(&packer->listings);
    wire_writer_clear(&packer->contents);
    free(packer->known);
    free(packer);
}

struct packs *packer_packs(const struct packer *packer)
{
    return packer->packs;
}

bool packer_has_written(const struct packer *packer)
{
    return packer->has_written;
}

static bool cannot_store(struct error *error)
{
    return failure_errno(error, "cannot store files in the state directory");
}

static uint64_t output_size(const struct output *output)
{
    return output->written + output->gathered.size;
}

static bool output_flush(struct output *output, struct error *error)
{
    struct wire_writer *gathered = &output->gathered;
    if (!io_write_at(output->fd, gathered->data, gathered->size, output->written, error)) {
        errno = error->code;
        return cannot_store(error);
    }
    output->written += gathered->size;
    gathered->size = 0;
    return true;
}

/* Leaves a hole up to `position`. */
static bool output_skip_to(struct output *output, uint64_t position, struct error *error)
{
    if (position == output_size(output))
        return true;
    if (!output_flush(output, error))
        return false;
    output->written = position;
    return ftruncate(output->fd, (off_t)position) == 0 || cannot_store(error);
}

static bool output_put(struct output *output, const void *bytes, size_t size, struct error *error)
{
    wire_put_raw(&output->gathered, bytes, size);
    return output->gathered.size < GATHERED_SIZE || output_flush(output, error);
}

static bool output_start(struct packer *packer, struct output *output, struct error *error)
{
    if (!output_flush(output, error))
        return false;
    output_close(output);
    io_random(&output->pack, sizeof output->pack);
    output->pack = (output->pack | 1) & ~PACK_LINKED;
    output->fd = openat(packs_directory(packer->packs), pack_name_of(output->pack).text,
                        O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    packer->has_written = true;
    return output->fd >= 0 || cannot_store(error);
}

static bool place(struct packer *packer, struct output *output, struct item *item,
                  struct error *error)
{
    if ((output->fd < 0 || output == &packer->large || output_size(output) > PACK_SIZE) &&
        !output_start(packer, output, error))
        return false;
    item->pack = output->pack;
    item->offset = output_size(output);
    return true;
}

bool packer_flush(struct packer *packer, struct error *error)
{
    return output_flush(&packer->small, error) && output_flush(&packer->large, error) &&
           output_flush(&packer->listings, error);
}

static struct output *output_for(struct packer *packer, const struct item *item)
{
    return item->size < PACKER_LARGE_SIZE ? &packer->small : &packer->large;
}

bool packer_begin(struct packer *packer, struct item *item, struct error *error)
{
    item->digest = digest_start(item->size);
    item->pack = item->offset = 0;
    return item->size == 0 || place(packer, output_for(packer, item), item, error);
}

bool packer_add(struct packer *packer, struct item *item, uint64_t offset, const void *bytes,
                size_t size, struct error *error)
{
    if (blocks_are_zeros(bytes, size))
        return true;
    struct output *output = output_for(packer, item);
    item->digest = digest_extend(item->digest, offset, bytes, size);
    return output_skip_to(output, item->offset + offset, error) &&
           output_put(output, bytes, size, error);
}

bool packer_end(struct packer *packer, struct item *item, struct error *error)
{
    return item->size == 0 ||
           output_skip_to(output_for(packer, item), item->offset + item->size, error);
}

/* Without `stores`, the bytes are in place already. */
static bool take_blocks(struct packer *packer, struct blocks *blocks, bool stores,
                        struct item *item, struct error *error)
{
    while (blocks_next(blocks)) {
        const struct wire_reader *block = &blocks->block;
        if (block->size == 0)
            return packer_end(packer, item, error);
        if (!stores)
            item->digest = digest_extend(item->digest, blocks->offset, block->data, block->size);
        else if (!packer_add(packer, item, blocks->offset, block->data, block->size, error))
            return false;
    }
    return failure_errno(error, "cannot read it");
}

bool packer_put_blocks(struct packer *packer, struct blocks *blocks, struct item *item,
                       struct error *error)
{
    item->size = blocks->size;
    return packer_begin(packer, item, error) && take_blocks(packer, blocks, true, item, error);
}

static struct known *probe(const struct packer *packer, struct digest digest)
{
    size_t index = digest.low & (packer->known_capacity - 1);
    while (packer->known[index].pack && !digest_equal(packer->known[index].digest, digest))
        index = (index + 1) & (packer->known_capacity - 1);
    return &packer->known[index];
}

static void make_room(struct packer *packer)
{
    if (2 * packer->known_count < packer->known_capacity)
        return;
    scoped_free struct known *old = packer->known;
    size_t old_capacity = packer->known_capacity;
    packer->known_capacity = old_capacity ? 4 * old_capacity : 1024;
    packer->known = allocate(packer->known_capacity, sizeof *old);
    for (size_t index = 0; index < old_capacity; index++) {
        if (old[index].pack)
            *probe(packer, old[index].digest) = old[index];
    }
}

static bool remember(void *context, const char *path, const struct item *item, struct error *error)
{
    (void)path, (void)error;
    struct packer *packer = context;
    if (!packer->shares || !item->pack || S_ISDIR(item->mode))
        return true;
    make_room(packer);
    struct known *slot = probe(packer, item->digest);
    packer->known_count += !slot->pack;
    *slot = (struct known){item->digest, item->pack, item->offset};
    return true;
}

void packer_share_with(struct packer *packer, const struct item *root)
{
    packer->shares = true;
    packer->shared_root = *root;
}

/* The digest is no proof: a guest's file, once applied, could have been made to collide. */
static bool find_known(struct packer *packer, struct blocks *blocks, struct item *item, bool *found,
                       struct error *error)
{
    *found = false;
    if (!packer->shares || item->size == 0)
        return true;
    if (packer->shared_root.mode &&
        !packs_walk(packer->packs, &packer->shared_root, remember, packer, error))
        return false;
    packer->shared_root.mode = 0;
    make_room(packer);

    struct item twin = *item;
    twin.pack = probe(packer, item->digest)->pack;
    twin.offset = probe(packer, item->digest)->offset;
    scoped_blocks struct blocks stored = {0};
    if (!twin.pack)
        return true;
    if (!packer_flush(packer, error) || !packs_blocks(packer->packs, &twin, &stored, error))
        return false;
    if (!blocks_compare(blocks, &stored, found))
        return failure_errno(error, "cannot read it");
    if (*found)
        *item = twin;
    return true;
}

bool packer_put_bytes(struct packer *packer, const void *bytes, size_t size, struct item *item,
                      struct error *error)
{
    struct blocks blocks = blocks_of_bytes(bytes, size), again = blocks;
    bool found = false;
    item->size = size;
    if (packer->shares)
        item->digest = digest_of_bytes(bytes, size);
    return find_known(packer, &blocks, item, &found, error) &&
           (found || (packer_put_blocks(packer, &again, item, error) &&
                      remember(packer, NULL, item, error)));
}

static bool put_large_file(struct packer *packer, int fd, struct item *item, struct error *error)
{
    if (!packer_begin(packer, item, error))
        return false;
    bool cloned = ioctl(packer->large.fd, FICLONE, fd) == 0;
    /* The clone is what stays, whatever happens to the original meanwhile. */
    int source = cloned ? packs_descriptor(packer->packs, item->pack, error) : fd;
    scoped_blocks struct blocks blocks = blocks_of_file(source, 0, item->size);
    if (source < 0 || !take_blocks(packer, &blocks, !cloned, item, error) ||
        !packer_flush(packer, error))
        return false;

    scoped_blocks struct blocks stored = {0};
    bool found;
    return packs_blocks(packer->packs, item, &stored, error) &&
           find_known(packer, &stored, item, &found, error) && remember(packer, NULL, item, error);
}

bool packer_put_file(struct packer *packer, int fd, struct item *item, struct error *error)
{
    if (item->size >= PACKER_LARGE_SIZE)
        return put_large_file(packer, fd, item, error);
    scoped_blocks struct blocks blocks = blocks_of_file(fd, 0, item->size);
    return (blocks_load(&blocks, &packer->contents) || failure_errno(error, "cannot read it")) &&
           packer_put_bytes(packer, packer->contents.data, item->size, item, error);
}

bool packer_put_object(struct packer *packer, int fd, const char *name, struct item *item,
                       struct error *error)
{
    struct stat status;
    if (item->size < LINKED_SIZE || fstat(fd, &status) < 0)
        return packer_put_file(packer, fd, item, error);

    /* An inode number is not used again while any name of it is left, ours among them. */
    const uint64_t identity[] = {status.st_dev, status.st_ino, item->size};
    struct digest digest = digest_extend(digest_start(item->size), UINT64_MAX, name, strlen(name));
    uint64_t pack = digest_extend(digest, 0, identity, sizeof identity).low | PACK_LINKED;
    scoped_free char *source = text_format("/proc/self/fd/%d", fd);
    if (linkat(AT_FDCWD, source, packs_directory(packer->packs), pack_name_of(pack).text,
               AT_SYMLINK_FOLLOW) < 0 &&
        errno != EEXIST)
        return packer_put_file(packer, fd, item, error);

    packer->has_written = true;
    item->digest = digest;
    item->pack = pack;
    item->offset = 0;
    return true;
}

void draft_add(struct draft *draft, const char *name, const struct item *item)
{
    *array_append(draft->children, draft->count) = (struct child){*item, draft->names.size};
    wire_put_raw(&draft->names, name, strlen(name) + 1);
}

void draft_clear(struct draft *draft)
{
    free(draft->children);
    wire_writer_clear(&draft->names);
    *draft = (struct draft){0};
}

struct digest listing_digest(const struct listing *listing)
{
    scoped_writer struct wire_writer summary = {0};
    for (size_t index = 0; index < listing->count; index++) {
        const struct item *item = &listing->children[index].item;
        const uint64_t words[] = {item_git_mode(item->mode), item->flags & ITEM_SIGNIFICANT,
                                  item->digest.low, item->digest.high};
        wire_put_raw(&summary, words, sizeof words);
    }
    wire_put_raw(&summary, listing->names, listing->names_size);
    return digest_extend(digest_start(listing->count), 0, summary.data, summary.size);
}

static bool is_listed_as(const struct draft *draft, const struct listing *listing)
{
    return draft->count == listing->count && draft->names.size == listing->names_size &&
           memcmp(draft->children, listing->children, draft->count * sizeof(struct child)) == 0 &&
           memcmp(draft->names.data, listing->names, listing->names_size) == 0;
}

bool packer_put_directory(struct packer *packer, const struct draft *draft,
                          const struct item *previous, struct item *item, struct error *error)
{
    const uint64_t count = draft->count;
    struct listing listing = {0};
    item->size = item->pack = item->offset = 0;
    item->digest = (struct digest){0};
    if (count == 0)
        return true;
    if (previous && !packs_list(packer->packs, previous, &listing, error))
        return false;

    item->size = sizeof count + count * sizeof(struct child) + draft->names.size;
    if (previous && listing.count > 0 && is_listed_as(draft, &listing)) {
        item->digest = previous->digest;
        item->pack = previous->pack;
        item->offset = previous->offset;
        return true;
    }
    if (item->size > PACK_LISTINGS_LIMIT / 2)
        return failure(error, "a directory holds too many files; divide it");

    struct output *output = &packer->listings;
    item->digest = listing_digest(&(struct listing){
        draft->children, draft->count, (const char *)draft->names.data, draft->names.size});
    return place(packer, output, item, error) && output_put(output, &count, sizeof count, error) &&
           output_put(output, draft->children, count * sizeof(struct child), error) &&
           output_put(output, draft->names.data, draft->names.size, error) &&
           output_put(output, &(uint64_t){0}, -item->size % _Alignof(struct child), error);
}
