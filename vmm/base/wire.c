#include "vmm/base/wire.h"

#include <stdlib.h>
#include <string.h>

#include "vmm/base/cleanup.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "integers are copied as they are");

void wire_writer_clear(struct wire_writer *writer)
{
    free(writer->data);
    *writer = (struct wire_writer){0};
}

void *wire_extend(struct wire_writer *writer, size_t size)
{
    if (!writer->data || size > writer->capacity - writer->size) {
        writer->capacity = writer->size + size + writer->size / 2 + 64;
        writer->data = reallocate(writer->data, writer->capacity, 1);
    }
    writer->size += size;
    return writer->data + writer->size - size;
}

void wire_consume(struct wire_writer *writer, size_t size)
{
    writer->size -= size;
    if (writer->size > 0)
        memmove(writer->data, writer->data + size, writer->size);
}

void wire_put_raw(struct wire_writer *writer, const void *bytes, size_t size)
{
    if (size > 0)
        memcpy(wire_extend(writer, size), bytes, size);
}

#define DEFINE_INTEGER(name, type)                                                                 \
    void wire_put_##name(struct wire_writer *writer, type value)                                   \
    {                                                                                              \
        wire_put_raw(writer, &value, sizeof value);                                                \
    }                                                                                              \
    type wire_get_##name(struct wire_reader *reader)                                               \
    {                                                                                              \
        type value;                                                                                \
        wire_get_raw(reader, &value, sizeof value);                                                \
        return value;                                                                              \
    }

DEFINE_INTEGER(u8, uint8_t)
DEFINE_INTEGER(u16, uint16_t)
DEFINE_INTEGER(u32, uint32_t)
DEFINE_INTEGER(u64, uint64_t)

void wire_put_bytes(struct wire_writer *writer, const void *bytes, size_t size)
{
    wire_put_u32(writer, (uint32_t)size);
    wire_put_raw(writer, bytes, size);
}

void wire_put_text(struct wire_writer *writer, const char *text)
{
    text = text ? text : "";
    wire_put_bytes(writer, text, strlen(text) + 1);
}

void wire_put_text_list(struct wire_writer *writer, const struct text_list *list)
{
    wire_put_u32(writer, (uint32_t)list->count);
    for (size_t index = 0; index < list->count; index++)
        wire_put_text(writer, list->items[index]);
}

static struct wire_reader split_off(struct wire_reader *reader, size_t size)
{
    if (reader->failed || size > reader->size) {
        reader->failed = true;
        return (struct wire_reader){.data = (const uint8_t *)"", .failed = true};
    }
    struct wire_reader part = wire_reader_of(reader->data, size);
    if (size > 0)
        reader->data += size;
    reader->size -= size;
    return part;
}

void wire_get_raw(struct wire_reader *reader, void *bytes, size_t size)
{
    struct wire_reader part = split_off(reader, size);
    if (part.failed)
        memset(bytes, 0, size);
    else if (size > 0)
        memcpy(bytes, part.data, size);
}

struct wire_reader wire_get_bytes(struct wire_reader *reader)
{
    return split_off(reader, wire_get_u32(reader));
}

const char *wire_get_text(struct wire_reader *reader)
{
    struct wire_reader part = wire_get_bytes(reader);
    if (part.size == 0 || strnlen((const char *)part.data, part.size) != part.size - 1) {
        reader->failed = true;
        return "";
    }
    return (const char *)part.data;
}

void wire_get_text_list(struct wire_reader *reader, struct text_list *list)
{
    for (uint32_t count = wire_get_u32(reader); count > 0 && !reader->failed; count--)
        text_list_add(list, wire_get_text(reader));
}
