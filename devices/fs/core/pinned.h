/*
 * A branch's pinned tree (vmm/shared/packs/roots.h). Its items stand in for the host's files, with
 * the attributes that those had, so nodes and their IDs are the same for both. Only what the tree
 * marks as read through is looked for on the host.
 */
#pragma once

#include "devices/fs/core/session.h"
#include "vmm/shared/packs/packs.h"

struct fs_pinned *fs_pinned_open(const char *directory, struct error *error);
void fs_pinned_close(struct fs_pinned *pinned);

/* Takes up a newer tree, if the front end has recorded one. */
void fs_pinned_reload(struct fs_tree *tree);

/*
 * Returns 1 and fills `item` if the tree decides what is at `path`, which may be nothing; 0 if the
 * host does. Waits while the project is still being pinned.
 */
int fs_pinned_find(struct fs_tree *tree, const char *path, struct item *item);

struct stat fs_pinned_status(const struct fs_tree *tree, const struct item *item);
/* Does not wait, so that a guest can mount the share and start a command meanwhile. */
int fs_pinned_root_status(const struct fs_tree *tree, struct stat *status);

int fs_pinned_list(struct fs_tree *tree, const struct item *directory, struct listing *listing);

/* The bytes of a file or link, from `offset`. Returns how many. */
int fs_pinned_read(struct fs_tree *tree, const struct item *item, uint64_t offset,
                   struct vectors *data);
/* As lseek with SEEK_DATA or SEEK_HOLE. */
int fs_pinned_seek(struct fs_tree *tree, const struct item *item, int whence, uint64_t *offset);

/* The path that has this node ID, or NULL. Allocated. */
char *fs_pinned_path_of(struct fs_tree *tree, uint64_t id);
