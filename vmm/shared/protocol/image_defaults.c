#include "vmm/shared/protocol/image_defaults.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

#define MAGIC UINT64_C(0x31494e4f44524f43) /* "CORDONI1" */

enum {
    BLOCK_SIZE = 4096,
    FOOTER_SIZE = sizeof(uint32_t) + sizeof(uint64_t),
    FIELDS_LIMIT = 128 * 1024,
};

void image_defaults_clear(struct image_defaults *defaults)
{
    free(defaults->user);
    free(defaults->directory);
    text_list_clear(&defaults->environment);
    text_list_clear(&defaults->entrypoint);
    text_list_clear(&defaults->command);
    *defaults = (struct image_defaults){0};
}

static size_t padded_size(size_t fields_size)
{
    return (fields_size + FOOTER_SIZE + BLOCK_SIZE - 1) / BLOCK_SIZE * BLOCK_SIZE;
}

bool image_defaults_encode(const struct image_defaults *defaults, struct wire_writer *trailer,
                           struct error *error)
{
    wire_put_text(trailer, defaults->user);
    wire_put_text(trailer, defaults->directory);
    wire_put_text_list(trailer, &defaults->environment);
    wire_put_text_list(trailer, &defaults->entrypoint);
    wire_put_text_list(trailer, &defaults->command);
    size_t size = trailer->size;
    if (size > FIELDS_LIMIT)
        return failure(error, "its environment and command are longer than %d bytes", FIELDS_LIMIT);
    size_t padding = padded_size(size) - size - FOOTER_SIZE;
    memset(wire_extend(trailer, padding), 0, padding);
    wire_put_u32(trailer, size);
    wire_put_u64(trailer, MAGIC);
    return true;
}

static char *get_optional_text(struct wire_reader *reader)
{
    const char *text = wire_get_text(reader);
    return text[0] ? text_copy(text) : NULL;
}

static bool decode(struct wire_reader fields, struct image_defaults *defaults)
{
    defaults->user = get_optional_text(&fields);
    defaults->directory = get_optional_text(&fields);
    wire_get_text_list(&fields, &defaults->environment);
    wire_get_text_list(&fields, &defaults->entrypoint);
    wire_get_text_list(&fields, &defaults->command);
    return wire_finished(&fields);
}

bool image_defaults_read(const char *path, struct image_defaults *defaults, struct error *error)
{
    scoped_fd int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    off_t end = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
    if (end < 0)
        return failure_errno(error, "cannot read %s", path);
    uint8_t bytes[FOOTER_SIZE] = {0};
    if (end >= FOOTER_SIZE && !io_read_at(fd, bytes, sizeof bytes, end - FOOTER_SIZE, error))
        return false;
    struct wire_reader footer = wire_reader_of(bytes, sizeof bytes);
    uint32_t size = wire_get_u32(&footer);
    if (wire_get_u64(&footer) != MAGIC)
        return true;
    scoped_writer struct wire_writer fields = {0};
    if (size > FIELDS_LIMIT || padded_size(size) > (size_t)end ||
        !io_read_at(fd, wire_extend(&fields, size), size, end - padded_size(size), error) ||
        !decode(wire_reader_of(fields.data, fields.size), defaults))
        return failure(error, "the image is damaged at its end");
    return true;
}
