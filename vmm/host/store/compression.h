/* Frames (vmm/base/frame.h) in one checksummed zstd stream. */
#pragma once

#include <zstd.h>

#include "vmm/base/frame.h"

struct compressor {
    int fd;
    ZSTD_CCtx *context;
};

void compressor_open(struct compressor *compressor, int fd);
void compressor_close(struct compressor *compressor);

/* `last` ends the stream. */
bool compressor_put(struct compressor *compressor, uint32_t type, const void *payload, size_t size,
                    bool last, struct error *error);
