/* Reading the frames (vmm/base/frame.h) in one checksummed zstd stream. */
#pragma once

#include <zstd.h>

#include "vmm/base/frame.h"

struct decompressor {
    int fd;
    ZSTD_DCtx *context;
    uint8_t compressed[1 << 16];
    ZSTD_inBuffer input;
    bool ended; /* the stream's own checksum has been read, and was right */
    struct wire_writer payload;
};

void decompressor_open(struct decompressor *decompressor, int fd);
void decompressor_close(struct decompressor *decompressor);

/* The frame is valid until the next call. */
bool decompressor_get(struct decompressor *decompressor, struct frame *frame, struct error *error);

/* Checks that the stream ends here, whole. */
bool decompressor_finish(struct decompressor *decompressor, struct error *error);
