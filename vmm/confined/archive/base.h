/* Making packs of the records of a snapshot's base. */
#pragma once

#include "vmm/confined/archive/decompressor.h"

/*
 * `first` is its ARCHIVE_BASE record, and `budget` the bytes that it may take on the disk. `report`
 * becomes the payload of the frame that tells the caller of it.
 */
bool base_unpack(const char *directory, struct wire_reader first, struct decompressor *decompressor,
                 uint64_t budget, struct wire_writer *report, struct error *error);
