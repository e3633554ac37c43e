/*
 * Requests about single files in a guest (vmm/shared/protocol/protocol.h), and what they report.
 * Every answer is hostile: texts are bounded, and may hold any byte but NUL.
 */
#pragma once

#include <stdint.h>

#include "vmm/base/error.h"
#include "vmm/base/wire.h"
#include "vmm/host/interface/files.h"

/* The first steps of sandbox_file_open_reading and _writing. The rest is in interface/files.h. */
bool guest_file_open_reading(int stream, const struct guest_place *place, uint64_t offset,
                             struct guest_file *file, struct error *error);

bool guest_file_open_writing(int stream, const struct guest_place *place,
                             const struct text_list *metadata, struct error *error);
