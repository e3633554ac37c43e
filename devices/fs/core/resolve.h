/* From nodes and names to the host's files. Nothing here opens a file for reading or writing. */
#pragma once

#include "devices/fs/core/session.h"
#include "vmm/shared/packs/item.h"
#include "vmm/shared/paths/change.h"

/* A file, by a descriptor that may be O_PATH, or else a pinned one. Zeroed, it is empty. */
struct fs_object {
    int fd;
    bool owned;
    struct stat status;
    struct item item; /* absent unless it is pinned */
};

void fs_object_close(struct fs_object *object);
#define scoped_object scoped(fs_object_close)

/* Follows the node's path. -ESTALE unless that still leads to the node's file. */
int fs_resolve(struct fs_node *node, struct fs_object *object);

/* Whether this is the node's file and, in a branch, still as it was served. */
bool fs_resolve_matches(const struct fs_node *node, const struct stat *status);

/* Opens the very file that `fd` refers to. The caller must have checked its type. */
int fs_resolve_reopen(const struct fs_server *server, int fd, int flags);
/* Likewise, it must not be a symbolic link. */
int fs_resolve_change(const struct fs_server *server, int fd, const struct fs_change *change);
int fs_resolve_chmod(const struct fs_server *server, int fd, mode_t mode);

/* A name in a directory, which no rule denies. It need not exist. */
struct fs_place {
    struct fs_node *parent;
    struct fs_object directory;
    const char *name; /* the last in `path` */
    char path[PATH_MAX];
    bool pinned; /* the pinned tree decides what is there, which is `item` */
    struct item item;
};

void fs_place_close(struct fs_place *place);
#define scoped_place scoped(fs_place_close)

int fs_place_open(struct fs_place *place, struct fs_node *parent, const char *name);
/*
 * The last step of that, for a place in a pinned directory whose parent, name and path are set.
 * `listed` is its item in that directory's listing, or NULL if that is not at hand.
 */
int fs_place_settle(struct fs_place *place, const struct item *listed);
/* For a name that is to be made, replaced or removed. */
int fs_place_open_to_write(struct fs_place *place, struct fs_node *parent, const char *name);

/* What is at the place. Device nodes do not exist. */
int fs_place_status(const struct fs_place *place, struct stat *status);
int fs_place_object(const struct fs_place *place, struct fs_object *object);
