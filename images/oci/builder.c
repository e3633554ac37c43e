#include "images/oci/builder.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "images/oci/documents/digest.h"
#include "vmm/base/frame.h"
#include "vmm/base/io.h"

#define PROGRAM "cordon-unpack-image"

enum {
    TAR_RECORD_SIZE = 512,
    TAR_MAGIC_OFFSET = 257,
    PIECE = 128 * 1024,
};

void builder_close(struct builder *builder)
{
    unpacker_abandon(&builder->unpacker);
    close_fd(&builder->channel);
}

bool builder_start(struct builder *builder, const struct depot *depot, int image,
                   struct error *error)
{
    builder->depot = depot;
    builder->image = image;
    builder->is_empty = true;
    if (ftruncate(image, 0) < 0)
        return failure_errno(error, "cannot store the image");
    scoped_free char *limit = text_format("%" PRIu64, depot->byte_limit);
    scoped_fd int theirs = -1;
    return unpacker_connect(&builder->channel, &theirs, error) &&
           unpacker_start(&builder->unpacker, depot->runtime,
                          (const char *[]){PROGRAM, "build", limit, NULL}, theirs, image, error);
}

bool builder_send(struct builder *builder, enum build_message type, const void *bytes, size_t size,
                  struct error *error)
{
    const struct wire_writer payload = {(uint8_t *)bytes, size, 0};
    return frame_send(builder->channel, type, &payload, error) ||
           unpacker_explain(&builder->unpacker, error);
}

static bool ask(struct builder *builder, enum build_message type, struct wire_writer *buffer,
                struct frame *answer, struct error *error)
{
    return builder_send(builder, type, buffer->data, buffer->size, error) &&
           (frame_receive(builder->channel, -1, buffer, answer, error) ||
            unpacker_explain(&builder->unpacker, error));
}

bool builder_end(struct builder *builder, struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    struct frame answer;
    if (!ask(builder, BUILD_END, &buffer, &answer, error))
        return false;
    builder->is_empty = wire_get_u8(&answer.payload);
    return true;
}

/* An archive's uncompressed bytes. */
struct feed {
    struct slice rest; /* of the archive if it is plain, and otherwise of `output` */
    struct unpacker decompressor;
    int output;
};

static void feed_close(struct feed *feed)
{
    unpacker_abandon(&feed->decompressor);
    close_fd(&feed->output);
}

static bool feed_open(struct feed *feed, const struct runtime *runtime, struct error *error)
{
    const struct slice source = feed->rest;
    char magic[sizeof "ustar"] = "";
    if (source.size != SLICE_STREAM && source.size >= TAR_RECORD_SIZE &&
        pread(source.fd, magic, sizeof magic - 1, (off_t)source.offset + TAR_MAGIC_OFFSET) > 0 &&
        text_equal(magic, "ustar"))
        return true;
    scoped_free char *offset = text_format("%" PRIu64, source.offset);
    scoped_free char *size = text_format("%" PRIu64, source.size);
    scoped_fd int theirs = -1;
    if (!unpacker_connect(&feed->output, &theirs, error))
        return false;
    feed->rest = (struct slice){feed->output, 0, SLICE_STREAM};
    return unpacker_start(&feed->decompressor, runtime,
                          (const char *[]){PROGRAM, "decompress", offset, size, NULL}, source.fd,
                          theirs, error);
}

/* Up to PIECE bytes. `*size` is 0 at the end. */
static bool feed_read(struct feed *feed, void *bytes, size_t *size, struct error *error)
{
    struct slice *rest = &feed->rest;
    if (rest->size == SLICE_STREAM) {
        ssize_t got = TEMP_FAILURE_RETRY(read(rest->fd, bytes, PIECE));
        *size = MAX(got, 0);
        return got > 0 || (got == 0 ? unpacker_finish(&feed->decompressor, error)
                                    : failure_errno(error, "cannot read from its unpacker"));
    }
    *size = MIN(rest->size, PIECE);
    rest->offset += *size;
    rest->size -= *size;
    return io_read_at(rest->fd, bytes, *size, rest->offset - *size, error);
}

bool builder_add(struct builder *builder, struct slice source, const char *diff_id,
                 struct error *error)
{
    const struct depot *depot = builder->depot;
    scoped(feed_close) struct feed feed = {.rest = source, .output = -1};
    scoped_digest struct digester digest = digest_begin(diff_id);
    scoped_free void *piece = allocate(PIECE, 1);
    if (!feed_open(&feed, depot->runtime, error) ||
        !builder_send(builder, diff_id ? BUILD_LAYER : BUILD_ARCHIVE, NULL, 0, error))
        return false;
    uint64_t total = 0;
    for (size_t size;; total += size) {
        if (!feed_read(&feed, piece, &size, error))
            return false;
        if (size == 0)
            break;
        if (size > depot->byte_limit - total)
            return unpacking_refuse_size(depot->byte_limit, error);
        if (!builder_send(builder, BUILD_DATA, piece, size, error))
            return false;
        if (diff_id)
            digest_add(&digest, piece, size);
    }
    /* `umoci insert` leaves the last record short. The digest tells that from a truncation. */
    size_t padding = diff_id ? -total % TAR_RECORD_SIZE : 0;
    scoped_free char *found = digest_finish(&digest);
    return (!padding ||
            builder_send(builder, BUILD_DATA, memset(piece, 0, padding), padding, error)) &&
           builder_end(builder, error) && (!diff_id || digest_compare(diff_id, found, error));
}

bool builder_find(struct builder *builder, const char *path, struct slice *member,
                  struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    struct frame answer;
    wire_put_text(&buffer, path);
    if (!ask(builder, BUILD_FIND, &buffer, &answer, error))
        return false;
    if (answer.type != BUILD_DONE)
        return failure(error, "%.200s", wire_get_text(&answer.payload));
    member->fd = builder->image;
    member->offset = wire_get_u64(&answer.payload);
    member->size = wire_get_u64(&answer.payload);
    return (member->offset <= INT64_MAX / 2 && member->size <= builder->depot->byte_limit) ||
           unpacking_refuse_size(builder->depot->byte_limit, error);
}

bool builder_finish(struct builder *builder, struct error *error)
{
    return builder_send(builder, BUILD_FINISH, NULL, 0, error) &&
           unpacker_finish(&builder->unpacker, error);
}
