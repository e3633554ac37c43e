/* Git LFS: the pointers that git stores in place of large files, and the objects that they name. */
#pragma once

#include "vmm/shared/packs/packs.h"

enum {
    LFS_POINTER_LIMIT = 1024 /* no pointer has this many bytes */
};

/* No larger object is read. */
#define LFS_SIZE_LIMIT (UINT64_C(64) << 30)

struct lfs_pointer {
    char hash[64 + 1];
    uint64_t size;
};

/* By the jailed reader of `packs`. False too if that fails: see reader_check. */
bool lfs_parse(struct packs *packs, const void *bytes, size_t size, struct lfs_pointer *pointer);

/* Where the object is, from the directory `lfs`. Allocated. */
char *lfs_object_path(const struct lfs_pointer *pointer);

/* Finds the object in a git directory, and verifies its size and SHA-256. */
bool lfs_find_in(struct packs *packs, const struct item *git_directory,
                 const struct lfs_pointer *pointer, struct item *object);
