#include "vmm/host/store/compression.h"

#include <errno.h>
#include <unistd.h>

#include "vmm/base/io.h"

void compressor_open(struct compressor *compressor, int fd)
{
    *compressor = (struct compressor){fd, ZSTD_createCCtx()};
    ZSTD_CCtx_setParameter(compressor->context, ZSTD_c_checksumFlag, 1);
}

void compressor_close(struct compressor *compressor)
{
    ZSTD_freeCCtx(compressor->context);
}

bool compressor_put(struct compressor *compressor, uint32_t type, const void *payload, size_t size,
                    bool last, struct error *error)
{
    scoped_writer struct wire_writer frame = {0};
    frame_put(&frame, type, payload, size);
    ZSTD_inBuffer input = {frame.data, frame.size, 0};
    uint8_t compressed[1 << 16];
    for (size_t unflushed = 1; input.pos < input.size || (last && unflushed > 0);) {
        ZSTD_outBuffer output = {compressed, sizeof compressed, 0};
        unflushed = ZSTD_compressStream2(compressor->context, &output, &input,
                                         last ? ZSTD_e_end : ZSTD_e_continue);
        if (ZSTD_isError(unflushed))
            return failure(error, "cannot compress: %s", ZSTD_getErrorName(unflushed));
        if (!io_write(compressor->fd, compressed, output.pos, error))
            return false;
    }
    return true;
}

void decompressor_open(struct decompressor *decompressor, int fd)
{
    *decompressor = (struct decompressor){.fd = fd, .context = ZSTD_createDCtx()};
    decompressor->input.src = decompressor->compressed;
}

void decompressor_close(struct decompressor *decompressor)
{
    ZSTD_freeDCtx(decompressor->context);
    wire_writer_clear(&decompressor->payload);
}

static bool advance(struct decompressor *decompressor, ZSTD_outBuffer *output, struct error *error)
{
    ZSTD_inBuffer *input = &decompressor->input;
    size_t before = output->pos;
    size_t result = ZSTD_decompressStream(decompressor->context, output, input);
    if (ZSTD_isError(result))
        return failure(error, "it is damaged, or not a Cordon snapshot (%s)",
                       ZSTD_getErrorName(result));
    decompressor->ended = result == 0;
    if (output->pos > before || input->pos < input->size || decompressor->ended)
        return true;
    ssize_t size = TEMP_FAILURE_RETRY(
        read(decompressor->fd, decompressor->compressed, sizeof decompressor->compressed));
    if (size <= 0)
        return size < 0 ? failure_errno(error, "cannot read") : failure(error, "it is truncated");
    input->size = size;
    input->pos = 0;
    return true;
}

static bool read_exactly(struct decompressor *decompressor, void *bytes, size_t size,
                         struct error *error)
{
    for (ZSTD_outBuffer output = {bytes, size, 0}; output.pos < size;) {
        if (decompressor->ended)
            return failure(error, "it is truncated, or not a Cordon snapshot");
        if (!advance(decompressor, &output, error))
            return false;
    }
    return true;
}

bool decompressor_get(struct decompressor *decompressor, struct frame *frame, struct error *error)
{
    uint8_t bytes[FRAME_HEADER_SIZE];
    if (!read_exactly(decompressor, bytes, sizeof bytes, error))
        return false;
    struct wire_reader header = wire_reader_of(bytes, sizeof bytes);
    frame->type = wire_get_u32(&header);
    uint32_t size = wire_get_u32(&header);
    if (size > FRAME_PAYLOAD_LIMIT)
        return failure(error, "it is damaged, or not a Cordon snapshot");
    decompressor->payload.size = 0;
    void *payload = wire_extend(&decompressor->payload, size);
    frame->payload = wire_reader_of(payload, size);
    return read_exactly(decompressor, payload, size, error);
}

bool decompressor_finish(struct decompressor *decompressor, struct error *error)
{
    uint8_t extra;
    for (ZSTD_outBuffer output = {&extra, 1, 0}; !decompressor->ended;) {
        if (!advance(decompressor, &output, error))
            return false;
        if (output.pos > 0)
            return failure(error, "it has data after its end");
    }
    return true;
}
