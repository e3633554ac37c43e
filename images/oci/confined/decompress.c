#include "images/oci/confined/decompress.h"

#include <archive.h>
#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

struct decompression {
    struct slice source; /* what remains of it */
    struct archive *archive;
    char buffer[128 * 1024];
};

static void decompression_close(struct decompression *decompression)
{
    archive_read_free(decompression->archive);
}

static la_ssize_t read_source(struct archive *archive, void *context, const void **bytes)
{
    struct decompression *decompression = context;
    struct slice *source = &decompression->source;
    bool stream = source->size == SLICE_STREAM;
    size_t wanted = MIN(source->size, sizeof decompression->buffer);
    ssize_t size = TEMP_FAILURE_RETRY(
        stream ? read(source->fd, decompression->buffer, wanted)
               : pread(source->fd, decompression->buffer, wanted, (off_t)source->offset));
    if (size < 0) {
        archive_set_error(archive, errno, "it cannot be read");
    } else if (!stream) {
        source->offset += size;
        source->size -= size;
    }
    *bytes = decompression->buffer;
    return size;
}

bool decompress_slice(struct slice source, int output, struct error *error)
{
    scoped(decompression_close) struct decompression decompression = {
        .source = source, .archive = archive_read_new()};
    struct archive *archive = decompression.archive;
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_format_raw(archive);
    archive_read_support_format_empty(archive);
    struct archive_entry *whole;
    int status = archive_read_open(archive, &decompression, NULL, read_source, NULL);
    if (status == ARCHIVE_OK)
        status = archive_read_next_header(archive, &whole);
    while (status == ARCHIVE_OK) {
        const void *bytes;
        size_t size;
        status = archive_read_data_block(archive, &bytes, &size, &(la_int64_t){0});
        if (status == ARCHIVE_OK && !io_write(output, bytes, size, error))
            return false;
    }
    return status == ARCHIVE_EOF ||
           failure(error, "it is damaged or cut short (%s)",
                   archive_error_string(archive) ?: "it does not decompress");
}
