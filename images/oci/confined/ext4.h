/* Builds a read-only ext4 filesystem around the contents of a finished tree. */
#pragma once

#include "images/oci/confined/rootfs.h"

/*
 * The file that holds the tree's contents then holds the filesystem and
 * nothing else. The same tree gives the same bytes. The tree is fit only to be destroyed
 * afterwards.
 */
bool ext4_write(struct rootfs *rootfs, struct error *error);
