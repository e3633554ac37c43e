/* Small layers to test with, and ways to damage files. All in the current directory. */
#pragma once

#include "tests/unit/unit.h"

#include <string.h>

#include "vmm/shared/layers/layer.h"

enum {
    BLOCK = LAYER_BLOCK_SIZE
};

#define assert_refused(call, words)                                                                \
    do {                                                                                           \
        assert_false(call);                                                                        \
        if (!strstr(error.message, words))                                                         \
            fail_msg("%s: expected '%s', got '%s'", #call, words, error.message);                  \
    } while (0)

/* Seals `extents` as they are, valid or not. */
void sample_layer(const char *path, uint64_t block_count, const struct extent *extents,
                  size_t count);

uint64_t sample_size(const char *path);
void sample_flip_bits(const char *path, uint64_t offset, uint8_t bits);
