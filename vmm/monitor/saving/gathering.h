/*
 * Each save scatters more small extents over a guest's memory, and each of them costs every clone
 * a mapping. Before many clones are made, it is cheaper to store those stretches again in one
 * piece.
 */
#pragma once

#include "devices/guest_memory.h"

/*
 * Marks dirty the short extents of the memory that is saved in `directory`, and the short gaps
 * between pages that are marked, up to 32 MiB in all, but no page that the guest has freed. The
 * guest must be paused.
 */
bool gathering_mark(struct guest_memory *memory, const char *directory, struct error *error);
