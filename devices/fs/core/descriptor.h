/*
 * The host descriptors behind the guest's open files: at most one for each node, and a bounded
 * number in all. The least recently used is closed, and opened again by name when it is needed.
 * One whose file no name leads to is pinned instead, in a second bounded list.
 */
#pragma once

#include "devices/fs/core/resolve.h"

void fs_descriptors_start(struct fs_server *server);

/*
 * A descriptor of a regular file, borrowed. The last two that were returned stay open. Writing
 * is subject to the guard.
 */
int fs_descriptor_get(struct fs_node *node, enum fs_access access);
/* The same, for a caller that has already found the node's file. */
int fs_descriptor_open(struct fs_node *node, const struct fs_object *object, enum fs_access access);

/* The node's file: the one that the guest has open if there is one, otherwise by its path. */
int fs_descriptor_object(struct fs_node *node, struct fs_object *object);

/* Takes ownership of `fd`. */
void fs_descriptor_adopt(struct fs_node *node, int fd, enum fs_access access);

bool fs_descriptor_is_reopenable(const struct fs_descriptor *descriptor);
struct fs_mark fs_descriptor_mark(const struct fs_descriptor *descriptor);
