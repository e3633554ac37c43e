/* Reading layers, archives and directories into a tree in memory. All of them are untrusted. */
#pragma once

#include "images/oci/confined/rootfs.h"
#include "images/oci/documents/slice.h"

/* Lays an OCI layer, with its whiteouts, over the tree. `diff_id` is its uncompressed digest. */
bool unpack_layer(struct rootfs *rootfs, struct slice layer, const char *diff_id,
                  struct error *error);

/* A tar archive from `fd`, which may be a pipe. No name in it is special. */
bool unpack_archive(struct rootfs *rootfs, int fd, struct error *error);

/* Enters no other filesystem. What belongs to the caller becomes root's. */
bool unpack_directory(struct rootfs *rootfs, const char *path, struct error *error);
