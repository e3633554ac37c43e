/* A cursor over scattered memory, such as the buffers of one guest request. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/uio.h>

/* The functions below consume from the front, and edit the array to do so. */
struct vectors {
    struct iovec *parts;
    size_t count;
    size_t size; /* of all parts together */
};

/* Each of these is false, and consumes nothing, if fewer than `size` bytes remain. */
bool vectors_skip(struct vectors *vectors, size_t size);
bool vectors_read(struct vectors *vectors, void *bytes, size_t size);
bool vectors_write(struct vectors *vectors, const void *bytes, size_t size);
bool vectors_zero(struct vectors *vectors, size_t size);

/* At most the first `size` bytes, without consuming them. `storage` holds `count` parts. */
struct vectors vectors_front(const struct vectors *vectors, size_t size, struct iovec *storage);
