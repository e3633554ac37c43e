/*
 * A layer of guest RAM in the making. Most of it can be written while the guest runs, since a page
 * that changes meanwhile is marked dirty again, and is written again at the end.
 */
#pragma once

#include "devices/guest_memory.h"
#include "vmm/base/cleanup.h"

struct memory_draft;

struct memory_draft *memory_draft_create(struct guest_memory *memory, const char *path,
                                         struct error *error);

/* Moves the marks of dirty and freed pages into the draft. Nothing may be running. */
void memory_draft_take(struct memory_draft *draft);

/* Writes the pages that were taken. The guest may be running. A failure can be tried again. */
bool memory_draft_write(struct memory_draft *draft, struct error *error);

/* Takes and writes the rest, and seals the layer. Nothing may be running. */
bool memory_draft_finish(struct memory_draft *draft, struct error *error);

/* Unless it was finished, removes the file and gives the marks back. Nothing may be running. */
void memory_draft_destroy(struct memory_draft *draft);
DEFINE_CLEANUP(memory_draft)
