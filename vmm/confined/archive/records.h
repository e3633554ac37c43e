/* The work of cordon-unpack-snapshot, as vmm/shared/protocol/archive_records.h describes it. */
#pragma once

#include "vmm/base/error.h"

bool records_unpack(int input, int channel, const char *directory, bool whole, struct error *error);
