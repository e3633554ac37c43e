#include "vmm/confined/archive/decompressor.h"

#include <unistd.h>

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
