/* What the guest may see and change: the share's mode, its rules, and the hidden directories. */
#pragma once

#include "devices/fs/core/session.h"

int fs_guard_read(const struct fs_tree *tree, const char *path);
int fs_guard_write(const struct fs_tree *tree, const char *path);

/*
 * The rule that conceals this file under any name, or NULL. `known` is its node, if there is one.
 * May walk the share, if the file has several names.
 */
const char *fs_guard_concealing_rule(struct fs_tree *tree, const struct fs_node *known,
                                     const struct stat *status);

/* For changing the contents, attributes or number of names of a node's file. */
int fs_guard_change(struct fs_node *node, const struct stat *status);

/* For making or removing a name of a file of this type, once fs_guard_write has allowed it. */
int fs_guard_type(const struct fs_tree *tree, const char *path, mode_t mode);

/* For a rename, once fs_guard_write has allowed both names. May walk what is being moved. */
int fs_guard_move(struct fs_tree *tree, const char *from, const char *to,
                  const struct stat *status);
