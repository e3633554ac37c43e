/*
 * The table of nodes. Only fs_node_collect, fs_nodes_trim and fs_nodes_clear free any, so
 * pointers hold for the length of a request that calls none of them.
 */
#pragma once

#include "devices/fs/core/session.h"

/* Starts a table that holds the root of each share. */
void fs_nodes_start(struct fs_server *server);
void fs_nodes_clear(struct fs_server *server);

/* Evicts some nodes if there are too many. A guest that still uses one will look it up again. */
void fs_nodes_trim(struct fs_server *server);

/* The first node after NULL, and NULL after the last. */
struct fs_node *fs_nodes_next(const struct fs_server *server, const struct fs_node *node);

struct fs_node *fs_node_find(const struct fs_server *server, uint64_t id);
struct fs_node *fs_node_find_identity(const struct fs_tree *tree, struct fs_identity identity);

/* A node without a name. NULL if the table is full of nodes that cannot be evicted. */
struct fs_node *fs_node_add(struct fs_tree *tree, uint64_t id);

/* Whether fs_node_find_identity finds it. */
void fs_node_index(struct fs_node *node);
void fs_node_unindex(struct fs_node *node);

/* A NULL `parent` and `name` remove the name. */
void fs_node_move(struct fs_node *node, struct fs_node *parent, const char *name);
bool fs_node_is_at(const struct fs_node *node, const struct fs_node *parent, const char *name);

/* Closes its descriptor (descriptor.h), if it has one, and forgets its mark. */
void fs_node_close(struct fs_node *node);

/* Frees the node, and then its ancestors, as far as nothing keeps them alive. */
void fs_node_collect(struct fs_node *node);

/* -ESTALE if it or an ancestor has lost its name. */
int fs_node_path(const struct fs_node *node, char path[PATH_MAX]);
