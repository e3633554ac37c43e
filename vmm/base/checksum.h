/* XXH3, inlined so that the monitor links only libc. It detects damage, not forgery. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "vmm/base/error.h"

uint64_t checksum_bytes(const void *bytes, size_t size, uint64_t seed);

/* Continues `*checksum` over part of a file. */
bool checksum_file_range(int fd, uint64_t offset, uint64_t size, uint64_t *checksum,
                         struct error *error);
