/* The LFS objects that the commits in a quarantine need and the host lacks. */
#pragma once

#include "vmm/host/review/git/git_quarantine.h"
#include "vmm/host/review/git/lfs.h"

struct lfs_wanted {
    struct lfs_pointer pointer;
    struct item object;
};

/* Zeroed, it is empty. */
struct lfs_import {
    char *directory; /* where the host keeps them */
    struct lfs_wanted *items;
    size_t count;
    uint64_t size;
};

/* Finds and verifies them, or fails and names a file whose object is missing. */
bool lfs_import_gather(struct lfs_import *import, const struct git_quarantine *quarantine,
                       struct error *error);

/* Writes them, each whole or not at all, and adds to `count`. */
bool lfs_import_store(const struct lfs_import *import, struct packs *packs, size_t *count,
                      struct error *error);

void lfs_import_clear(struct lfs_import *import);
