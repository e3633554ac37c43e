/* The contents of one file, to or from the host. Blocks, so it needs a worker. */
#pragma once

#include <stdint.h>

#include "vmm/base/error.h"
#include "vmm/base/text.h"

/* Serves INIT_FILE_READ. */
bool transfer_out(int socket, const char *path, uint64_t offset, struct error *error);

/* Serves INIT_FILE_WRITE. */
bool transfer_in(int socket, const char *path, const struct text_list *metadata,
                 struct error *error);
