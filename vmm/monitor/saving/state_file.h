/* The envelope around saved vCPU and device state: magic, version and checksum. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/base/wire.h"

/* The file appears whole or not at all. */
bool state_file_write(const char *path, const struct wire_writer *state, struct error *error);

/* `state` borrows from `buffer`. */
bool state_file_read(const char *path, struct wire_writer *buffer, struct wire_reader *state,
                     struct error *error);
