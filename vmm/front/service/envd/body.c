#include "vmm/front/service/envd/body.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/cleanup.h"

enum {
    READ_SIZE = 16 << 10,
    GZIP_WINDOW = MAX_WBITS + 16, /* zlib's way to ask for gzip's wrapper */
};

bool body_open(struct body *body, struct http_request *request, struct error *error)
{
    *body = (struct body){.request = request};
    const char *encoding = http_header(request, "Content-Encoding");
    if (!encoding || strcasecmp(encoding, "identity") == 0)
        return true;
    if (strcasecmp(encoding, "gzip") != 0)
        return refusal(error, EOPNOTSUPP,
                       "the Content-Encoding '%.40s' is not implemented; send gzip or identity",
                       encoding);
    if (inflateInit2(&body->inflater, GZIP_WINDOW) != Z_OK)
        return failure(error, "cannot start decompressing");
    body->compressed = allocate(READ_SIZE, 1);
    return true;
}

void body_close(struct body *body)
{
    if (body->compressed)
        inflateEnd(&body->inflater);
    free_pointer(&body->compressed);
}

static ssize_t refuse(struct error *error, const char *reason)
{
    error_set(error, "the body %s; send it again", reason);
    error->code = EINVAL;
    return -1;
}

static ssize_t read_raw(struct body *body, void *buffer, size_t size, struct error *error)
{
    ssize_t count = http_read(body->request, buffer, size);
    return count >= 0 ? count : refuse(error, "was cut short");
}

ssize_t body_read(void *context, void *buffer, size_t size, struct error *error)
{
    struct body *body = context;
    if (!body->compressed)
        return read_raw(body, buffer, size, error);
    z_stream *inflater = &body->inflater;
    inflater->next_out = buffer;
    inflater->avail_out = size;
    for (;;) {
        if (body->member_ended && inflater->avail_in > 0) {
            inflateReset(inflater);
            body->member_ended = false;
        }
        int status = body->member_ended ? Z_STREAM_END : inflate(inflater, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
            return refuse(error, "is not valid gzip");
        body->member_ended = status == Z_STREAM_END;
        if (inflater->avail_out < size)
            return (ssize_t)(size - inflater->avail_out);
        if (inflater->avail_in > 0)
            continue;
        ssize_t count = read_raw(body, body->compressed, READ_SIZE, error);
        if (count <= 0)
            return count < 0 || body->member_ended ? count : refuse(error, "ends inside its gzip");
        inflater->next_in = body->compressed;
        inflater->avail_in = count;
    }
}

bool body_take(struct body *body, size_t size, struct wire_writer *bytes, struct error *error)
{
    while (size > 0) {
        size_t room = MIN(size, READ_SIZE);
        ssize_t count = body_read(body, wire_extend(bytes, room), room, error);
        bytes->size -= room - MAX(count, 0);
        if (count <= 0)
            return count == 0;
        size -= count;
    }
    return true;
}

bool body_has_type(const struct http_request *request, const char *type)
{
    const char *given = http_header(request, "Content-Type") ?: "";
    return strcspn(given, "; ") == strlen(type) && strncasecmp(given, type, strlen(type)) == 0;
}
