#include "vmm/front/service/envd/multipart.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/cleanup.h"

enum {
    READ_SIZE = 64 << 10,
    BOUNDARY_LIMIT = 200,
    HEAD_LIMIT = 16 << 10,
};

static bool malformed(struct error *error, const char *reason)
{
    return refusal(error, EINVAL, "the multipart body is malformed: %s", reason);
}

/* Undoes both ways of escaping: browsers' and Node's %22, and the backslashes of the rest. */
static const char *unquote(const char *text, char *value)
{
    static const char *const escapes[][2] = {
        {"%22", "\""}, {"%0A", "\n"}, {"%0D", "\r"}, {"\\\\", "\\"}, {"\\\"", "\""}};
    while (*text && *text != '"') {
        size_t index = 0;
        while (index < ARRAY_LENGTH(escapes) && !text_starts_with(text, escapes[index][0]))
            index++;
        bool escaped = index < ARRAY_LENGTH(escapes);
        *value++ = escaped ? escapes[index][1][0] : *text;
        text += escaped ? strlen(escapes[index][0]) : 1;
    }
    return text;
}

/* From a header's value such as `type; key=value; key="value"`. Allocated, or NULL. */
static char *find_parameter(const char *header, const char *wanted)
{
    for (const char *rest = header; (rest = strchr(rest, ';'));) {
        rest += 1 + strspn(rest + 1, " \t");
        size_t length = strcspn(rest, "=;");
        bool matches = length == strlen(wanted) && strncasecmp(rest, wanted, length) == 0;
        rest += length;
        if (*rest != '=')
            continue;
        scoped_free char *value = allocate(strlen(++rest) + 1, 1);
        if (*rest == '"')
            rest = unquote(rest + 1, value);
        else
            memcpy(value, rest, strcspn(rest, "; \t"));
        if (matches)
            return take_pointer(&value);
    }
    return NULL;
}

bool multipart_open(struct multipart *multipart, const char *type, multipart_source *source,
                    void *context, struct error *error)
{
    scoped_free char *boundary = find_parameter(type, "boundary");
    if (!boundary || !*boundary || strlen(boundary) > BOUNDARY_LIMIT)
        return malformed(error, "its Content-Type names no boundary");
    *multipart = (struct multipart){
        .source = source, .context = context, .delimiter = text_format("\r\n--%s", boundary)};
    /* So that the first delimiter looks like the others. */
    wire_put_raw(&multipart->buffer, "\r\n", 2);
    return true;
}

void multipart_close(struct multipart *multipart)
{
    free(multipart->delimiter);
    free(multipart->name);
    free(multipart->filename);
    wire_writer_clear(&multipart->buffer);
    *multipart = (struct multipart){0};
}

static size_t available(const struct multipart *multipart)
{
    return multipart->buffer.size - multipart->taken;
}

/* How far off `text` is, or SIZE_MAX. */
static size_t distance_to(const struct multipart *multipart, const char *text)
{
    const uint8_t *start = multipart->buffer.data + multipart->taken;
    const uint8_t *found = memmem(start, available(multipart), text, strlen(text));
    return found ? (size_t)(found - start) : SIZE_MAX;
}

static bool read_more(struct multipart *multipart, struct error *error)
{
    struct wire_writer *buffer = &multipart->buffer;
    wire_consume(buffer, multipart->taken);
    multipart->taken = 0;
    ssize_t size =
        multipart->source(multipart->context, wire_extend(buffer, READ_SIZE), READ_SIZE, error);
    buffer->size -= READ_SIZE - MAX(size, 0);
    return size > 0 || (size == 0 && malformed(error, "it ends before its last boundary"));
}

bool multipart_read(struct multipart *multipart, struct wire_reader *piece, struct error *error)
{
    /* The end of the buffer may be the start of a delimiter. */
    size_t reserve = strlen(multipart->delimiter);
    size_t size;
    while ((size = distance_to(multipart, multipart->delimiter)) == SIZE_MAX &&
           available(multipart) <= reserve) {
        if (!read_more(multipart, error))
            return false;
    }
    *piece = wire_reader_of(multipart->buffer.data + multipart->taken,
                            size == SIZE_MAX ? available(multipart) - reserve : size);
    multipart->taken += piece->size;
    return true;
}

static bool take_head(struct multipart *multipart, struct error *error)
{
    size_t size;
    while ((size = distance_to(multipart, "\r\n\r\n")) == SIZE_MAX &&
           available(multipart) <= HEAD_LIMIT) {
        if (!read_more(multipart, error))
            return false;
    }
    if (size > HEAD_LIMIT)
        return malformed(error, "a part's headers are too long");
    scoped_free char *head =
        text_format("%.*s", (int)size, (const char *)multipart->buffer.data + multipart->taken);
    if (strlen(head) != size)
        return malformed(error, "a part's headers hold a zero byte");
    multipart->taken += size + strlen("\r\n\r\n");
    char *disposition = strcasestr(head, "\r\nContent-Disposition:");
    if (!disposition)
        return malformed(error, "a part has no Content-Disposition");
    disposition += strlen("\r\n");
    disposition[strcspn(disposition, "\r\n")] = '\0';
    multipart->name = find_parameter(disposition, "name");
    multipart->filename = find_parameter(disposition, "filename");
    return true;
}

bool multipart_next(struct multipart *multipart, bool *found, struct error *error)
{
    free_pointer(&multipart->name);
    free_pointer(&multipart->filename);
    for (struct wire_reader skipped = {.size = 1}; skipped.size > 0;) {
        if (!multipart_read(multipart, &skipped, error))
            return false;
    }
    multipart->taken += strlen(multipart->delimiter);
    while (available(multipart) < strlen("--")) {
        if (!read_more(multipart, error))
            return false;
    }
    *found = memcmp(multipart->buffer.data + multipart->taken, "--", strlen("--")) != 0;
    return !*found || take_head(multipart, error);
}
