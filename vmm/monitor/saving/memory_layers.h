/* Guest RAM from its layers. memory_draft.h makes them. */
#pragma once

#include "devices/guest_memory.h"
#include "vmm/shared/layers/chain.h"

/*
 * Maps a chain over untouched RAM, copy-on-write, so that clones share each page until one of
 * them writes to it. The chain may be closed afterwards.
 */
bool memory_layers_map(struct guest_memory *memory, const struct chain *chain, struct error *error);
