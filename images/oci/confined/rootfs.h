/*
 * An image's tree of files, in memory, while its layers are laid over one another. Its paths never
 * reach the host's filesystem: symbolic links are followed here, with this tree as the root.
 */
#pragma once

#include <sys/stat.h>

#include "images/oci/confined/contents.h"
#include "vmm/base/cleanup.h"

enum {
    ROOTFS_ENTRY_LIMIT = 2000000, /* in all layers together */
    ROOTFS_DEPTH_LIMIT = 256,
    ROOTFS_HARD_LINK_LIMIT = 65000,
    /* Bytes of paths, link targets and attributes, which cost memory and time. */
    ROOTFS_METADATA_LIMIT = 512 << 20,
};

struct rootfs_attribute {
    char *name;
    void *value;
    size_t size;
};

struct rootfs_inode {
    mode_t mode;
    uint32_t uid;
    uint32_t gid;
    struct timespec modified;
    struct rootfs_attribute *attributes;
    size_t attribute_count;
    uint32_t name_count;
    uint32_t number; /* for the filesystem's writer */

    uint64_t size;
    struct block_run blocks;
    char *target; /* of a symbolic link */
    dev_t device;

    /* Of a directory. */
    void *children; /* a tsearch tree of struct rootfs_entry */
    struct rootfs_inode *parent;
    uint32_t depth;
    uint32_t pruned_in; /* the last layer that removed all that the lower ones had put here */
};

struct rootfs_entry {
    char *name;
    struct rootfs_inode *inode;
    uint32_t layer; /* the last one to name it, or anything below it */
};

struct rootfs {
    struct contents contents;
    struct rootfs_inode *root;
    uint32_t layer; /* the one being read; count it up before each */
    uint64_t byte_limit;
    uint64_t bytes;
    uint64_t metadata_bytes;
    uint32_t entries;
};

/* Contents go to `fd`, an empty file. Those of all layers may add up to `byte_limit`. */
struct rootfs *rootfs_create(int fd, uint64_t byte_limit);
void rootfs_destroy(struct rootfs *rootfs);
DEFINE_CLEANUP(rootfs)

/*
 * Replaces whatever is at `path` with an empty inode of the file type `type`, for the caller to
 * fill; but a directory over a directory keeps its children. Missing parents are created.
 */
struct rootfs_inode *rootfs_add(struct rootfs *rootfs, const char *path, mode_t type,
                                struct error *error);
bool rootfs_add_hard_link(struct rootfs *rootfs, const char *path, const char *target,
                          struct error *error);

bool rootfs_set_size(struct rootfs *rootfs, struct rootfs_inode *inode, uint64_t size,
                     struct error *error);
bool rootfs_set_target(struct rootfs *rootfs, struct rootfs_inode *inode, const char *target,
                       struct error *error);
bool rootfs_set_attribute(struct rootfs *rootfs, struct rootfs_inode *inode, const char *name,
                          const void *value, size_t size, struct error *error);

/*
 * Removes what lower layers put at `name` in `directory`, or if that is NULL at every name there.
 * What the present layer put there stays.
 */
bool rootfs_white_out(struct rootfs *rootfs, const char *directory, const char *name,
                      struct error *error);

/* Follows symbolic links. If there is nothing there the code is ENOENT. */
struct rootfs_inode *rootfs_find(struct rootfs *rootfs, const char *path, struct error *error);

/* A directory's entries, sorted by name. The array is allocated. */
struct rootfs_listing {
    struct rootfs_entry **entries;
    size_t count;
};

struct rootfs_listing rootfs_list(const struct rootfs_inode *directory);
void rootfs_listing_clear(struct rootfs_listing *listing);
#define scoped_listing __attribute__((cleanup(rootfs_listing_clear)))
