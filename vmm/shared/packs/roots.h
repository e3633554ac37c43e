/* The trees of one branch. The file lies beside their packs, and is only ever replaced whole. */
#pragma once

#include "vmm/base/files.h"
#include "vmm/shared/packs/packs.h"

#define FILE_BASE "base"

enum roots_flag {
    ROOTS_STALE = 1 << 0, /* the guest's caches may not agree with `lower`; an export keeps this */
    ROOTS_IMPORTED = 1 << 1, /* `base` came in an archive, so its commits need not be the user's */
    ROOTS_BEHIND = 1 << 2,   /* `host` has not been merged */
    ROOTS_BLOCKED = 1 << 3,  /* and is not worth trying again, until it or the base changes */
    ROOTS_TOLD = 1 << 4,     /* and the user has heard so */
    ROOTS_SHOWN_IN_PART = 1 << 5,
    ROOTS_DENIES_MORE = 1 << 12, /* the guest may hold files that a newer rule denies */
    /* The guest has stopped without flushing, and no apply has dealt with all that it left. */
    ROOTS_CRASHED = 1 << 16,
    /* Likewise, but it had flushed, so all that it left is the files that it had open. */
    ROOTS_INTERRUPTED = 1 << 17,
    ROOTS_CUT_SHORT = ROOTS_CRASHED | ROOTS_INTERRUPTED,
    ROOTS_SCREENED = 1 << 6, /* `lower` was pinned with all credentials hidden */

    /* Those that are about the lower tree or following the host, which kept work has not. */
    ROOTS_OF_MACHINE = ROOTS_STALE | ROOTS_BEHIND | ROOTS_BLOCKED | ROOTS_TOLD | ROOTS_DENIES_MORE,
};

/* Only the first two trees are always there. With no `lower`, the project could not be pinned. */
struct roots {
    struct item lower; /* what the file server gives the guest's overlay */
    struct item base;  /* that with every sync and apply since: the old side of a diff */

    struct item guest; /* the overlay, as it was last read */
    struct item shown; /* and as `diff` last showed it */
    struct item host;  /* the project, as it was last pinned since any apply */

    /* What `base` and `shown` become if this delivery proves to have been carried out; or 0. */
    uint64_t delivery;
    struct item next_base, next_shown;
    struct digest next_host; /* of the pin that it merges */

    struct item applying;  /* `base` with the changes of an apply that may have been interrupted */
    uint64_t journal_size; /* of the baseline, when the host was last compared with it */
    /* The number of the branch (a discard begins another) whose upper layer has been given `base`.
     */
    uint64_t filled;
    uint64_t flags;
};

/* Takes `applying` for the base. */
void roots_conclude_apply(struct roots *roots);
/* Forgets `delivery`, after taking up its trees if it was carried out. */
void roots_conclude_delivery(struct roots *roots, bool carried_out);

/* `name` is in the directory of the packs. If there is no such file the code is ENOENT. */
bool roots_read(struct packs *packs, const char *name, struct roots *roots, struct error *error);
/* As FILE_BASE. With DURABILITY_POWER the packs reach the device first. */
bool roots_write(struct packs *packs, const struct roots *roots, enum durability durability,
                 struct error *error);
bool roots_write_as(struct packs *packs, const char *name, const struct roots *roots,
                    enum durability durability, struct error *error);

/* Whether a file of this name is FILE_BASE or a pack. */
bool roots_own_file(const char *name);
