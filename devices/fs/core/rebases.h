/*
 * An unfinished rebase tells git what to run: the `exec` lines of its list of steps, and its merge
 * strategy if that is a path. The guest's git must be able to write both, so in a repository that
 * the rules protect they are stored in a spelling that the host's git refuses, such as `eXec`, and
 * the guest reads back what it wrote. The two spellings have the same length.
 */
#pragma once

#include "devices/fs/core/resolve.h"
#include "vmm/base/vectors.h"

/* Whether the node's contents must pass through the next two functions. */
bool fs_rebases_concern(const struct fs_node *node);

/* Each returns 0 or a negative errno. A write is whole or fails. */
int fs_rebases_read(const struct fs_node *node, int fd, uint64_t offset, size_t size,
                    struct vectors *output);
int fs_rebases_write(struct fs_node *node, int fd, uint64_t offset, bool appends, size_t size,
                     struct vectors *input);

/* For a name that a link of either kind is to have or to repeat. */
int fs_rebases_check_link(const struct fs_tree *tree, const char *path);

/* Before a file is renamed to `path`: respells it, or refuses. `node` is its own, or NULL. */
int fs_rebases_admit(const struct fs_tree *tree, const char *path, struct fs_node *node,
                     const struct fs_object *object);
