#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <zlib.h>

#include "vmm/base/cleanup.h"
#include "vmm/front/service/envd/contents.h"

enum {
    /* A file that ends within this is measured, as those in /proc and /sys misstate their size. */
    READ_AHEAD = 64 << 10,
    GZIP_WINDOW = MAX_WBITS + 16, /* zlib's way to ask for gzip's wrapper */
    GZIP_MEMORY_LEVEL = 8,
};

/* Whatever the file is: a page from a guest must not run as one of the service's own. */
static const char file_type[] = "application/octet-stream";

struct range {
    bool given;
    uint64_t first;
    uint64_t last;
};

/* Only FIRST- and FIRST-LAST. HTTP lets a server answer any other with the whole file. */
static struct range read_range(const struct http_request *request)
{
    static const char unit[] = "bytes=";
    const struct range whole = {.last = UINT64_MAX};
    const char *text = http_header(request, "Range");
    if (!text || !text_starts_with(text, unit) || http_header(request, "If-Range"))
        return whole;
    const char *first = text + strlen(unit);
    size_t digits = strspn(first, "0123456789");
    if (digits == 0 || first[digits] != '-')
        return whole;
    const char *last = first + digits + 1;
    struct range range = {.given = true,
                          .first = strtoull(first, NULL, 10),
                          .last = *last ? strtoull(last, NULL, 10) : UINT64_MAX};
    bool valid = !last[strspn(last, "0123456789")] && range.first <= MIN(range.last, INT64_MAX);
    return valid ? range : whole;
}

struct download {
    struct http_request *request;
    int stream;
    struct wire_writer piece;
    bool ended; /* nothing follows `piece` */
    bool compressing;
    z_stream deflater;
};

static void download_clear(struct download *download)
{
    close_fd(&download->stream);
    wire_writer_clear(&download->piece);
    if (download->compressing)
        deflateEnd(&download->deflater);
}

static bool read_ahead(struct download *download, struct error *error)
{
    scoped_writer struct wire_writer more = {0};
    while (!download->ended && download->piece.size < READ_AHEAD) {
        if (http_client_has_gone(download->request))
            return refusal(error, EPIPE, "the client left");
        if (!guest_file_read(download->stream, &more, error))
            return false;
        wire_put_raw(&download->piece, more.data, more.size);
        download->ended = more.size == 0;
    }
    return true;
}

static bool write_compressed(struct download *download)
{
    z_stream *deflater = &download->deflater;
    deflater->next_in = download->piece.data;
    deflater->avail_in = download->piece.size;
    do {
        uint8_t output[32 << 10];
        deflater->next_out = output;
        deflater->avail_out = sizeof output;
        deflate(deflater, download->ended ? Z_FINISH : Z_NO_FLUSH);
        if (!http_write(download->request, output, sizeof output - deflater->avail_out))
            return false;
    } while (deflater->avail_out == 0);
    return true;
}

/* A file that grows meanwhile is cut at `length`. One that shrinks cuts the connection. */
static void send_body(struct download *download, unsigned status, uint64_t length)
{
    http_reply_stream(download->request, status, file_type, length);
    for (uint64_t left = length;;) {
        size_t size = MIN(download->piece.size, left);
        left -= size;
        bool written = download->compressing
                           ? write_compressed(download)
                           : http_write(download->request, download->piece.data, size);
        if (!written || download->ended || left == 0)
            return;
        struct error error;
        if (!guest_file_read(download->stream, &download->piece, &error)) {
            http_note(download->request, "error", error.message);
            http_abort(download->request);
            return;
        }
        download->ended = download->piece.size == 0;
    }
}

static void send_range(struct download *download, struct range range, uint64_t size)
{
    range.last = MIN(range.last, size - 1);
    scoped_free char *extent =
        range.first < size
            ? text_format("bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, range.first, range.last, size)
            : text_format("bytes */%" PRIu64, size);
    http_add_header(download->request, "Content-Range", extent);
    if (range.first < size)
        send_body(download, 206, range.last - range.first + 1);
    else
        http_reply_error(download->request, 416, "the range starts past the end of the file");
}

bool contents_download(struct http_request *request, struct sandbox *sandbox,
                       const struct guest_place *place, struct error *error)
{
    if (!*place->path)
        return refusal(error, EINVAL, "there is no file to read; name one in the query's path");
    struct range range = read_range(request);
    scoped_guest_file struct guest_file file = {0};
    scoped(download_clear) struct download download = {
        .request = request,
        .stream = sandbox_file_open_reading(sandbox, *place, range.first, &file, error),
    };
    if (download.stream < 0 || !read_ahead(&download, error))
        return false;
    http_add_header(request, "X-Content-Type-Options", "nosniff");
    http_add_header(request, "Accept-Ranges", "bytes");
    http_add_header(request, "Vary", "Accept-Encoding");
    if (range.given) {
        send_range(&download, range, file.size);
        return true;
    }
    /* Every client lists gzip among others. The SDKs name it alone when their user asks for it. */
    download.compressing = text_equal(http_header(request, "Accept-Encoding"), "gzip") &&
                           deflateInit2(&download.deflater, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW,
                                        GZIP_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) == Z_OK;
    if (download.compressing)
        http_add_header(request, "Content-Encoding", "gzip");
    bool sized = !download.compressing && file.size >= download.piece.size;
    if (download.ended && !download.compressing)
        http_reply(request, 200, file_type, download.piece.data, download.piece.size);
    else
        send_body(&download, 200, sized ? file.size : HTTP_LENGTH_UNKNOWN);
    return true;
}
