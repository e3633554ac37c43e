/* The answers that requests of every kind share. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/base/wire.h"

/* Always false. */
bool replies_malformed(struct error *error);

/* Whether `payload` was read to its end, and no further. */
bool replies_check_decoded(const struct wire_reader *payload, struct error *error);
