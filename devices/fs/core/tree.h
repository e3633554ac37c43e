/* Shares, and what is derived from the status of a file in one. */
#pragma once

#include "devices/fs/core/session.h"

struct fs_tree *fs_trees_find(struct fs_server *server, const char *name);
bool fs_trees_include_live(const struct fs_server *server);

/* Reports a refusal and returns -EACCES, or returns 0 if `rule` is NULL. */
int fs_tree_refuse(const struct fs_tree *tree, const char *path, const char *rule);

struct fs_identity fs_identify(const struct fs_tree *tree, const struct stat *status);

/* The node ID of a share's root, and of any path in a branch. */
uint64_t fs_path_id(const struct fs_tree *tree, const char *path);

/* A digest, never 0, of the attributes that the guest acts on. */
uint64_t fs_stamp(const struct stat *status);
/* A digest, never 0, that changes with the contents even if the mtime is put back. */
uint64_t fs_version(const struct fs_tree *tree, const struct stat *status);
/* The same, or 0 if the file changed so lately that another change might get the same times. */
uint64_t fs_settled_version(const struct fs_tree *tree, const struct stat *status);
