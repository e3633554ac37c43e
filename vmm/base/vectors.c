#include "vmm/base/vectors.h"

#include <stdint.h>
#include <string.h>
#include <sys/param.h>

/* Consumes up to `limit` bytes of the first part, and returns them. */
static struct iovec take(struct vectors *vectors, size_t limit)
{
    struct iovec *first = vectors->parts;
    struct iovec piece = {first->iov_base, MIN(limit, first->iov_len)};
    first->iov_base = (uint8_t *)first->iov_base + piece.iov_len;
    first->iov_len -= piece.iov_len;
    vectors->size -= piece.iov_len;
    if (first->iov_len == 0) {
        vectors->parts++;
        vectors->count--;
    }
    return piece;
}

bool vectors_skip(struct vectors *vectors, size_t size)
{
    if (size > vectors->size)
        return false;
    while (size > 0)
        size -= take(vectors, size).iov_len;
    return true;
}

bool vectors_read(struct vectors *vectors, void *bytes, size_t size)
{
    if (size > vectors->size)
        return false;
    for (size_t done = 0; done < size;) {
        struct iovec piece = take(vectors, size - done);
        memcpy((uint8_t *)bytes + done, piece.iov_base, piece.iov_len);
        done += piece.iov_len;
    }
    return true;
}

bool vectors_write(struct vectors *vectors, const void *bytes, size_t size)
{
    if (size > vectors->size)
        return false;
    for (size_t done = 0; done < size;) {
        struct iovec piece = take(vectors, size - done);
        memcpy(piece.iov_base, (const uint8_t *)bytes + done, piece.iov_len);
        done += piece.iov_len;
    }
    return true;
}

bool vectors_zero(struct vectors *vectors, size_t size)
{
    if (size > vectors->size)
        return false;
    while (size > 0) {
        struct iovec piece = take(vectors, size);
        memset(piece.iov_base, 0, piece.iov_len);
        size -= piece.iov_len;
    }
    return true;
}

struct vectors vectors_front(const struct vectors *vectors, size_t size, struct iovec *storage)
{
    struct vectors front = {.parts = storage};
    while (front.count < vectors->count && front.size < size) {
        struct iovec part = vectors->parts[front.count];
        part.iov_len = MIN(part.iov_len, size - front.size);
        storage[front.count++] = part;
        front.size += part.iov_len;
    }
    return front;
}
