/* Guest RAM to layers and back. */
#pragma once

#include "devices/guest_memory.h"
#include "vmm/shared/layers/chain.h"

/*
 * Writes the pages marked dirty or freed as a sealed layer, then clears the marks. Nothing may be
 * running. After a failure there is no file, and the marks stand.
 */
bool memory_layers_save(struct guest_memory *memory, const char *path, struct error *error);

/*
 * Maps a chain over untouched RAM, copy-on-write, so that clones share each page until one of
 * them writes to it. The chain may be closed afterwards.
 */
bool memory_layers_map(struct guest_memory *memory, const struct chain *chain, struct error *error);
