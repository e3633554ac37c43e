#include "vmm/shared/packs/packs.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    DESCRIPTOR_LIMIT = 32
};

struct open_pack {
    uint64_t pack; /* 0: none */
    int fd;
};

struct mapped_pack {
    uint64_t pack;
    const uint8_t *bytes;
    uint64_t size;
};

struct packs {
    int directory;
    struct open_pack open[DESCRIPTOR_LIMIT]; /* most recently used first */
    struct mapped_pack *mapped;
    size_t mapped_count;
    struct packs_companion *companion;
};

struct pack_name pack_name_of(uint64_t pack)
{
    struct pack_name name;
    (void)snprintf(name.text, sizeof name.text, PACK_PREFIX "%016" PRIx64, pack);
    return name;
}

bool pack_name_parse(const char *name, uint64_t *pack)
{
    if (!text_starts_with(name, PACK_PREFIX))
        return false;
    *pack = strtoull(name + strlen(PACK_PREFIX), NULL, 16);
    return text_equal(name, pack_name_of(*pack).text);
}

struct packs *packs_open(const char *directory, struct error *error)
{
    int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) {
        error_set_errno(error, "cannot open %s", directory);
        return NULL;
    }
    struct packs *packs = allocate(1, sizeof *packs);
    packs->directory = fd;
    return packs;
}

void packs_destroy(struct packs *packs)
{
    if (packs->companion)
        packs->companion->release(packs->companion);
    for (size_t index = 0; index < DESCRIPTOR_LIMIT && packs->open[index].pack; index++)
        close_fd(&packs->open[index].fd);
    for (size_t index = 0; index < packs->mapped_count; index++)
        munmap((void *)packs->mapped[index].bytes, packs->mapped[index].size);
    close_fd(&packs->directory);
    free(packs->mapped);
    free(packs);
}

int packs_directory(const struct packs *packs)
{
    return packs->directory;
}

struct packs_companion **packs_companion(struct packs *packs)
{
    return &packs->companion;
}

bool pack_damaged(uint64_t pack, struct error *error)
{
    return refusal(
        error, EIO,
        "the pinned files in %s are damaged; run `cordon gc`, and create another sandbox",
        pack_name_of(pack).text);
}

int packs_descriptor(struct packs *packs, uint64_t pack, struct error *error)
{
    size_t index = 0;
    while (index < DESCRIPTOR_LIMIT - 1 && packs->open[index].pack != pack)
        index++;

    struct open_pack found = packs->open[index];
    if (found.pack != pack || !pack) {
        int fd = openat(packs->directory, pack_name_of(pack).text, O_RDONLY | O_CLOEXEC);
        if (fd < 0) {
            if (errno == ENOENT)
                pack_damaged(pack, error);
            else
                error_set_errno(error, "cannot open the pinned files");
            return -1;
        }
        if (found.pack)
            close_fd(&found.fd);
        found = (struct open_pack){pack, fd};
    }
    memmove(packs->open + 1, packs->open, index * sizeof found);
    packs->open[0] = found;
    return found.fd;
}

bool packs_blocks(struct packs *packs, const struct item *item, struct blocks *blocks,
                  struct error *error)
{
    if (item->flags & ITEM_DROPPED)
        return failure(error, "only the files that the sandbox changed were kept, and this needs "
                              "another; look at its diff by itself");
    int fd = item->size ? packs_descriptor(packs, item->pack, error) : -1;
    *blocks = blocks_of_file(fd, item->offset, item->size);
    return fd >= 0 || item->size == 0;
}

bool packs_load(struct packs *packs, const struct item *item, struct wire_writer *contents,
                struct error *error)
{
    scoped_blocks struct blocks blocks = {0};
    return packs_blocks(packs, item, &blocks, error) &&
           (blocks_load(&blocks, contents) || failure_errno(error, "cannot read a pinned file"));
}

/* A pack that is still being written is mapped again as it grows. Earlier mappings stay valid. */
static const uint8_t *map_listing(struct packs *packs, const struct item *item, struct error *error)
{
    uint64_t end = item->offset + item->size;
    for (size_t index = packs->mapped_count; index-- > 0;) {
        const struct mapped_pack *mapped = &packs->mapped[index];
        if (mapped->pack == item->pack && end <= mapped->size)
            return mapped->bytes + item->offset;
    }

    int fd = packs_descriptor(packs, item->pack, error);
    struct stat status;
    if (fd < 0)
        return NULL;
    if (fstat(fd, &status) < 0 || (uint64_t)status.st_size < end) {
        pack_damaged(item->pack, error);
        return NULL;
    }
    const uint8_t *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED) {
        error_set_errno(error, "cannot map the pinned files");
        return NULL;
    }
    *array_append(packs->mapped, packs->mapped_count) =
        (struct mapped_pack){item->pack, bytes, status.st_size};
    return bytes + item->offset;
}

bool packs_list(struct packs *packs, const struct item *directory, struct listing *listing,
                struct error *error)
{
    *listing = (struct listing){0};
    if (!S_ISDIR(directory->mode) || directory->size == 0)
        return true;

    uint64_t count;
    if (directory->size > PACK_LISTINGS_LIMIT || directory->offset > PACK_LISTINGS_LIMIT ||
        directory->size <= sizeof count || directory->offset % _Alignof(struct child) != 0)
        return pack_damaged(directory->pack, error);
    const uint8_t *bytes = map_listing(packs, directory, error);
    if (!bytes)
        return false;

    memcpy(&count, bytes, sizeof count);
    uint64_t rest = directory->size - sizeof count;
    if (count > (rest - 1) / sizeof(struct child) || bytes[directory->size - 1] != '\0')
        return pack_damaged(directory->pack, error);
    listing->children = (const struct child *)(bytes + sizeof count);
    listing->count = count;
    listing->names = (const char *)(listing->children + count);
    listing->names_size = rest - count * sizeof(struct child);
    return true;
}

const char *listing_name(const struct listing *listing, size_t index)
{
    uint64_t offset = listing->children[index].name_offset;
    return offset < listing->names_size ? listing->names + offset : "";
}

const struct item *listing_find(const struct listing *listing, const char *name)
{
    for (size_t low = 0, high = listing->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        int order = strcmp(name, listing_name(listing, middle));
        if (order == 0)
            return &listing->children[middle].item;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return NULL;
}

bool packs_find(struct packs *packs, const struct item *root, const char *path, struct item *found,
                struct error *error)
{
    *found = *root;
    while (*path) {
        char name[NAME_MAX + 1];
        size_t length = strcspn(path, "/");
        struct listing listing;
        if (!packs_list(packs, found, &listing, error))
            return false;

        const struct item *child = NULL;
        if (length < sizeof name) {
            *(char *)mempcpy(name, path, length) = '\0';
            child = listing_find(&listing, name);
        }
        if (!child) {
            *found = (struct item){.flags = S_ISDIR(found->mode) ? found->flags & ITEM_THROUGH : 0};
            return true;
        }
        *found = *child;
        path += length + (path[length] == '/');
    }
    return true;
}

const char *listing_pair_next(struct listing_pair *pair, const struct item **first,
                              const struct item **second)
{
    const char *one = pair->first_index < pair->first.count
                          ? listing_name(&pair->first, pair->first_index)
                          : NULL;
    const char *other = pair->second_index < pair->second.count
                            ? listing_name(&pair->second, pair->second_index)
                            : NULL;
    if (!one && !other)
        return NULL;
    int order = !one ? 1 : !other ? -1 : strcmp(one, other);
    *first = order <= 0 ? &pair->first.children[pair->first_index++].item : NULL;
    *second = order >= 0 ? &pair->second.children[pair->second_index++].item : NULL;
    return order <= 0 ? one : other;
}

struct walk {
    struct packs *packs;
    packs_visitor *visit_all;
    packs_difference_visitor *visit_difference;
    void *context;
    char path[PATH_MAX];
};

static bool walk_below(struct walk *walk, const struct item *first, const struct item *second,
                       size_t length, int depth, struct error *error)
{
    static const struct item absent;
    struct listing_pair pair = {0};
    if (!packs_list(walk->packs, first, &pair.first, error) ||
        !packs_list(walk->packs, second, &pair.second, error))
        return false;

    const struct item *one, *other;
    for (const char *name; (name = listing_pair_next(&pair, &one, &other));) {
        one = one ?: &absent;
        other = other ?: &absent;
        if (!walk->visit_all && item_same(one, other))
            continue;
        size_t end = length + (length > 0) + strlen(name);
        if (depth > ITEM_DEPTH_LIMIT || end >= sizeof walk->path)
            return pack_damaged(first->pack, error);
        walk->path[length] = '/';
        memcpy(walk->path + length + (length > 0), name, strlen(name) + 1);

        if (!(walk->visit_all
                  ? walk->visit_all(walk->context, walk->path, one, error)
                  : walk->visit_difference(walk->context, walk->path, one, other, error)))
            return false;
        if ((S_ISDIR(one->mode) || S_ISDIR(other->mode)) &&
            !walk_below(walk, one, other, end, depth + 1, error))
            return false;
    }
    return true;
}

bool packs_walk(struct packs *packs, const struct item *root, packs_visitor *visit, void *context,
                struct error *error)
{
    struct walk walk = {.packs = packs, .visit_all = visit, .context = context};
    return visit(context, "", root, error) &&
           walk_below(&walk, root, &(struct item){0}, 0, 0, error);
}

bool packs_walk_differences(struct packs *packs, const struct item *first,
                            const struct item *second, packs_difference_visitor *visit,
                            void *context, struct error *error)
{
    struct walk walk = {.packs = packs, .visit_difference = visit, .context = context};
    return item_same(first, second) || walk_below(&walk, first, second, 0, 0, error);
}

static bool list_path(void *paths, const char *path, const struct item *first,
                      const struct item *second, struct error *error)
{
    (void)first, (void)second, (void)error;
    text_list_add(paths, path);
    return true;
}

bool packs_list_differences(struct packs *packs, const struct item *first,
                            const struct item *second, struct text_list *paths, struct error *error)
{
    return packs_walk_differences(packs, first, second, list_path, paths, error);
}
