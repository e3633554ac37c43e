/* What the guest is told about a file, and for how long it may believe it. */
#pragma once

#include <linux/fuse.h>

#include "devices/fs/core/resolve.h"

/* The rule that conceals the file found at `path`, or NULL. */
const char *fs_entry_concealing_rule(struct fs_tree *tree, const char *path,
                                     const struct stat *status);

/* Finds or makes the node for the file at a place, and counts one lookup of it. May return
 * FS_PUT_OFF if the guest knows the file by another name. */
int fs_entry_node(const struct fs_place *place, const struct stat *status, struct fs_node **node);

/* These two note that the guest has these attributes. */
struct fuse_entry_out fs_entry_describe(struct fs_node *node, const struct stat *status);
struct fuse_attr_out fs_entry_attributes(struct fs_node *node, const struct stat *status);

/* A name that is missing from a branch. */
struct fuse_entry_out fs_entry_missing(const struct fs_place *place);

/* The inode number that the guest sees, for the file that has or would have this node ID. */
uint64_t fs_entry_inode(const struct fs_tree *tree, uint64_t id, const struct stat *status);

/*
 * Brings back a branch's node that was forgotten, or that another server gave out. With
 * `unchanged`, only if the file is as the baseline has it, since the guest may hold pages of it.
 */
struct fs_node *fs_entry_recover(struct fs_server *server, uint64_t id, bool unchanged);
