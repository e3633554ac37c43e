#pragma once

#include <stdint.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/* These values reach the guest's disk and saved state, so they must never change. */

#define fs_hash_words(...)                                                                         \
    XXH3_64bits((const uint64_t[]){__VA_ARGS__}, sizeof((const uint64_t[]){__VA_ARGS__}))

/* The top bit is set, which keeps the result apart from 0 and from IDs that are counted out. */
static inline uint64_t fs_hash_path(const char *path)
{
    return XXH3_64bits(path, strlen(path)) | UINT64_C(1) << 63;
}
