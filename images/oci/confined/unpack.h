/* Reading tar archives into a tree in memory. */
#pragma once

#include "images/oci/confined/rootfs.h"

/*
 * Lays the archive over the tree. It comes on `channel` in frames
 * (images/oci/documents/unpacking.h), which are read up to BUILD_END. Only a `layer` has whiteouts.
 */
bool unpack_archive(struct rootfs *rootfs, int channel, bool layer, struct error *error);
