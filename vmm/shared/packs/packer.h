/*
 * Writing new packs into a directory. Each function fills in the size, digest and position of
 * `item`, and leaves its attributes and flags to the caller.
 *
 * Bytes are gathered, so call packer_flush before reading them through the packs or recording a
 * root. A pack that no recorded root comes to need is left for pack_holdings_prune.
 */
#pragma once

#include "vmm/shared/packs/packs.h"

enum {
    PACKER_LARGE_SIZE = 4 << 20 /* such a file gets a pack to itself */
};

struct packer;

/* Borrows `packs`. */
struct packer *packer_create(struct packs *packs);
void packer_destroy(struct packer *packer);
DEFINE_CLEANUP(packer)

struct packs *packer_packs(const struct packer *packer);
bool packer_flush(struct packer *packer, struct error *error);
/* Whether it has made any pack. */
bool packer_has_written(const struct packer *packer);

/* A file of `item->size` bytes: its blocks in ascending order, of which zeros may be left out. */
bool packer_begin(struct packer *packer, struct item *item, struct error *error);
bool packer_add(struct packer *packer, struct item *item, uint64_t offset, const void *bytes,
                size_t size, struct error *error);
bool packer_end(struct packer *packer, struct item *item, struct error *error);

/* All three steps. */
bool packer_put_blocks(struct packer *packer, struct blocks *blocks, struct item *item,
                       struct error *error);
bool packer_put_bytes(struct packer *packer, const void *bytes, size_t size, struct item *item,
                      struct error *error);

/* From now on, bytes that this tree or this packer already holds are not stored again. */
void packer_share_with(struct packer *packer, const struct item *root);

/* The first `item->size` bytes of a host file. A large one shares its blocks where it can. */
bool packer_put_file(struct packer *packer, int fd, struct item *item, struct error *error);

/*
 * Likewise for a file that never changes and that its `name` identifies, as git's objects are. A
 * large one is not read, but becomes a pack by a hard link where it can.
 */
bool packer_put_object(struct packer *packer, int fd, const char *name, struct item *item,
                       struct error *error);

/* A directory's children, as they are gathered. Zeroed, it is empty. */
struct draft {
    struct child *children;
    size_t count;
    struct wire_writer names;
};

/* The names must ascend in strcmp's order. */
void draft_add(struct draft *draft, const char *name, const struct item *item);
void draft_clear(struct draft *draft);
#define scoped_draft scoped(draft_clear)

/* That of a directory with this listing, which is not empty. */
struct digest listing_digest(const struct listing *listing);

/* Stores nothing if `previous`, which may be NULL, has the same listing. */
bool packer_put_directory(struct packer *packer, const struct draft *draft,
                          const struct item *previous, struct item *item, struct error *error);
