/* The oracle of the image target: a tree and the filesystem made of it must be described alike. */
#pragma once

#include "images/oci/confined/rootfs.h"
#include "vmm/base/wire.h"

/* Each appends every name, with its attributes and the start of its contents. */
void filesystem_describe_tree(const struct rootfs *rootfs, struct wire_writer *description);

/* Reads with libext2fs. Fails if a block is used twice, or if a block or an inode in use is free.
 */
void filesystem_describe_image(const char *path, struct wire_writer *description);
