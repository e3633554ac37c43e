#include "tests/unit/shared/layers/samples.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

void sample_layer(const char *path, uint64_t block_count, const struct extent *extents,
                  size_t count)
{
    struct error error;
    scoped_layer struct layer layer = LAYER_CLOSED;
    unlink(path);
    assert_succeeds(layer_create(&layer, path, block_count, &error));
    for (size_t index = 0; index < count; index++)
        *array_append(layer.extents.items, layer.extents.count) = extents[index];
    assert_succeeds(layer_seal(&layer, &error));
}

uint64_t sample_size(const char *path)
{
    struct stat status = {0};
    assert_int_equal(stat(path, &status), 0);
    return status.st_size;
}

void sample_flip_bits(const char *path, uint64_t offset, uint8_t bits)
{
    struct error error;
    uint8_t byte = 0;
    scoped_fd int fd = open(path, O_RDWR | O_CLOEXEC);
    assert_succeeds(io_read_at(fd, &byte, 1, offset, &error));
    byte ^= bits;
    assert_succeeds(io_write_at(fd, &byte, 1, offset, &error));
}
