/*
 * Saves that may be only in the host's cache.
 *
 * A fork does not wait for the device, so a power cut can leave its save with a whole machine file
 * and holes in its layers. FILE_UNFLUSHED says that there may be such a save. It is on the device
 * before the save begins, and afterwards gains the layers' checksums, by which a save that did
 * reach the device can still be used once the host has restarted.
 */
#pragma once

#include "vmm/host/store/store.h"

/* Before a save. */
bool unflushed_begin(const struct entry *entry, struct error *error);

/* After a save that is left in the cache, and after its compaction. */
bool unflushed_sum(const struct entry *entry, struct error *error);

/* Puts all that was saved on the device, which ends the doubt. */
bool unflushed_flush(const struct entry *entry, struct error *error);

/* Before the newest save is restored. If it may be incomplete the code is EBADMSG. */
bool unflushed_check(const struct entry *entry, struct error *error);

/* Once the saves are gone. */
bool unflushed_forget(const struct entry *entry, struct error *error);
