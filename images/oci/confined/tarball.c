/* Two readers in a row, since libarchive has no tap between its decompressors and its formats. */
#include "images/oci/confined/tarball.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "images/oci/confined/rootfs.h"
#include "images/oci/documents/digest.h"

enum {
    TAR_RECORD_SIZE = 512
};

struct tarball {
    struct slice source; /* what remains of it */
    struct archive *decompressor;
    struct archive *entries;
    const char *diff_id;
    struct digester digest;
    uint64_t byte_limit;
    uint64_t bytes;
    bool ended;
    bool failed;
    struct error failure;
    char buffer[128 * 1024];
};

static la_ssize_t read_source(struct archive *archive, void *context, const void **bytes)
{
    struct tarball *tarball = context;
    struct slice *source = &tarball->source;
    bool stream = source->size == SLICE_STREAM;
    size_t wanted = MIN(source->size, sizeof tarball->buffer);
    ssize_t size = TEMP_FAILURE_RETRY(
        stream ? read(source->fd, tarball->buffer, wanted)
               : pread(source->fd, tarball->buffer, wanted, (off_t)source->offset));
    if (size < 0) {
        archive_set_error(archive, errno, "it cannot be read");
    } else if (!stream) {
        source->offset += size;
        source->size -= size;
    }
    *bytes = tarball->buffer;
    return size;
}

static bool refuse_compression(struct tarball *tarball, struct error *error)
{
    return failure(error, "it is damaged or cut short (%s)",
                   archive_error_string(tarball->decompressor) ?: "it does not decompress");
}

/* `*size` is 0 at the end. */
static bool decompress(struct tarball *tarball, const void **bytes, size_t *size,
                       struct error *error)
{
    la_int64_t offset;
    int status = tarball->ended
                     ? ARCHIVE_EOF
                     : archive_read_data_block(tarball->decompressor, bytes, size, &offset);
    if (status == ARCHIVE_EOF) {
        tarball->ended = true;
        *size = 0;
        return true;
    }
    if (status != ARCHIVE_OK)
        return refuse_compression(tarball, error);
    if (tarball->diff_id)
        digest_add(&tarball->digest, *bytes, *size);
    tarball->bytes += *size;
    return tarball->bytes <= tarball->byte_limit || rootfs_refuse_size(tarball->byte_limit, error);
}

static la_ssize_t read_decompressed(__attribute__((unused)) struct archive *archive, void *context,
                                    const void **bytes)
{
    static const char padding[TAR_RECORD_SIZE];
    struct tarball *tarball = context;
    size_t size = 0;
    tarball->failed = tarball->failed || !decompress(tarball, bytes, &size, &tarball->failure);
    if (tarball->failed)
        return -1;
    /* `umoci insert` leaves the last record short. The digest tells that from a truncation. */
    if (size == 0 && tarball->diff_id) {
        *bytes = padding;
        size = roundup(tarball->bytes, TAR_RECORD_SIZE) - tarball->bytes;
        tarball->bytes += size;
    }
    return (la_ssize_t)size;
}

static bool open_decompressor(struct tarball *tarball, struct error *error)
{
    struct archive *decompressor = tarball->decompressor = archive_read_new();
    archive_read_support_filter_gzip(decompressor);
    archive_read_support_filter_zstd(decompressor);
    archive_read_support_filter_xz(decompressor);
    archive_read_support_filter_bzip2(decompressor);
    archive_read_support_format_raw(decompressor);
    archive_read_support_format_empty(decompressor);
    struct archive_entry *whole;
    int status = archive_read_open(decompressor, tarball, NULL, read_source, NULL);
    if (status == ARCHIVE_OK)
        status = archive_read_next_header(decompressor, &whole);
    tarball->ended = status == ARCHIVE_EOF;
    return status == ARCHIVE_OK || tarball->ended || refuse_compression(tarball, error);
}

struct tarball *tarball_open(struct slice source, const char *diff_id, uint64_t byte_limit,
                             struct error *error)
{
    scoped(tarball_cleanup) struct tarball *tarball = allocate(1, sizeof *tarball);
    tarball->source = source;
    tarball->diff_id = diff_id;
    tarball->digest = digest_begin(diff_id);
    tarball->byte_limit = byte_limit;
    if (!open_decompressor(tarball, error))
        return NULL;
    tarball->entries = archive_read_new();
    archive_read_support_format_tar(tarball->entries);
    archive_read_support_format_empty(tarball->entries);
    if (archive_read_open(tarball->entries, tarball, NULL, read_decompressed, NULL) == ARCHIVE_OK)
        return take_pointer(&tarball);
    error_set(error, "it is not a tar archive, plain or compressed by gzip, zstd, xz or bzip2");
    tarball_explain(tarball, error);
    return NULL;
}

void tarball_destroy(struct tarball *tarball)
{
    archive_read_free(tarball->entries);
    archive_read_free(tarball->decompressor);
    digest_clear(&tarball->digest);
    free(tarball);
}

struct archive *tarball_entries(const struct tarball *tarball)
{
    return tarball->entries;
}

void tarball_explain(const struct tarball *tarball, struct error *error)
{
    if (tarball->failed)
        *error = tarball->failure;
}

bool tarball_finish(struct tarball *tarball, struct error *error)
{
    const void *bytes;
    while (read_decompressed(tarball->entries, tarball, &bytes) > 0)
        continue;
    tarball_explain(tarball, error);
    if (tarball->failed)
        return false;
    scoped_free char *found = digest_finish(&tarball->digest);
    return !tarball->diff_id || digest_compare(tarball->diff_id, found, error);
}
