#include "vmm/host/store/compression.h"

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
