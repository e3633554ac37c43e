#pragma once

#include "images/oci/documents/slice.h"
#include "vmm/base/error.h"

/* Copies `source` to `output`, undoing gzip, zstd, xz or bzip2 if it has been through one. */
bool decompress_slice(struct slice source, int output, struct error *error);
