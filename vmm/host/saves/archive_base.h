/* A snapshot's base on its way between machines (vmm/shared/protocol/archive_records.h). */
#pragma once

#include "vmm/host/store/compression.h"
#include "vmm/host/store/store.h"
#include "vmm/shared/packs/roots.h"

/* Fails if any file is not what its digest says. With no `compressor` it only checks that. */
bool archive_base_export(const struct entry *holder, struct compressor *compressor,
                         struct error *error);

/*
 * Checks the packs that an unpacker has left in `directory`, all of which may be forged, and
 * records their roots there. `report` is its ARCHIVE_BASE frame. At most `budget` bytes are read.
 */
bool archive_base_admit(const char *directory, struct wire_reader report, uint64_t budget,
                        struct error *error);

/* Gives it that of `holder` instead, by hard links, if that is intact. Else nothing changes. */
bool archive_base_share(const struct entry *target, const struct entry *holder);
