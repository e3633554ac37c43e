/*
 * Reading trees from the packs in one directory. A pack is a file named PACK_PREFIX and its number
 * in hexadecimal. It has no structure of its own and never changes, so directories share it by
 * hard links. Every position is checked, so a damaged pack gives errors or wrong bytes, no worse.
 *
 * Paths are relative, with single slashes and no dot entries. The root is "".
 */
#pragma once

#include "vmm/base/error.h"
#include "vmm/base/text.h"
#include "vmm/shared/packs/blocks.h"

#define PACK_PREFIX "pack."

/* Set in the number of a pack that is one of git's object files, under a second name. */
#define PACK_LINKED (UINT64_C(1) << 63)

/* No listing ends beyond this. */
#define PACK_LISTINGS_LIMIT (UINT64_C(1) << 30)

struct pack_name {
    char text[sizeof PACK_PREFIX + 16];
};

struct pack_name pack_name_of(uint64_t pack);
bool pack_name_parse(const char *name, uint64_t *pack);

/* Fails, with the code EIO. */
bool pack_damaged(uint64_t pack, struct error *error);

/* For one thread at a time. It goes on working if the directory is renamed. */
struct packs;

struct packs *packs_open(const char *directory, struct error *error);
void packs_destroy(struct packs *packs);
DEFINE_CLEANUP(packs)

/* Borrowed. */
int packs_directory(const struct packs *packs);

/* Something that lasts as long as the packs, and is released with them. */
struct packs_companion {
    void (*release)(struct packs_companion *companion);
};

/* The place for one, which holds NULL at first. */
struct packs_companion **packs_companion(struct packs *packs);

/* Borrowed; of the descriptors that this returns, the last few stay open. */
int packs_descriptor(struct packs *packs, uint64_t pack, struct error *error);
/* The bytes of a file or link, for as long as that descriptor lasts. */
bool packs_blocks(struct packs *packs, const struct item *item, struct blocks *blocks,
                  struct error *error);
/* As blocks_load. */
bool packs_load(struct packs *packs, const struct item *item, struct wire_writer *contents,
                struct error *error);

/* Valid until the packs are destroyed. Zeroed, it is empty. */
struct listing {
    const struct child *children;
    size_t count;
    const char *names;
    size_t names_size;
};

/* Whatever is no directory has an empty listing. */
bool packs_list(struct packs *packs, const struct item *directory, struct listing *listing,
                struct error *error);
const char *listing_name(const struct listing *listing, size_t index);
const struct item *listing_find(const struct listing *listing, const char *name);

/* What is not listed is absent, and below a directory that is read through has ITEM_THROUGH. */
bool packs_find(struct packs *packs, const struct item *root, const char *path, struct item *found,
                struct error *error);

/* Two listings side by side. Start with only the first two members set. */
struct listing_pair {
    struct listing first, second;
    size_t first_index, second_index;
};

/* The next name in either, or NULL. The side that lacks it gets NULL. */
const char *listing_pair_next(struct listing_pair *pair, const struct item **first,
                              const struct item **second);

typedef bool packs_visitor(void *context, const char *path, const struct item *item,
                           struct error *error);
/* Visits the whole tree in order, each directory before what it holds. */
bool packs_walk(struct packs *packs, const struct item *root, packs_visitor *visit, void *context,
                struct error *error);

typedef bool packs_difference_visitor(void *context, const char *path, const struct item *first,
                                      const struct item *second, struct error *error);
/*
 * Likewise, only the paths below the roots at which the trees are not item_same; a side that lacks
 * one has an absent item. It costs what differs.
 */
bool packs_walk_differences(struct packs *packs, const struct item *first,
                            const struct item *second, packs_difference_visitor *visit,
                            void *context, struct error *error);
/* Adds those paths. */
bool packs_list_differences(struct packs *packs, const struct item *first,
                            const struct item *second, struct text_list *paths,
                            struct error *error);
