/* The generations in the directory of a sandbox, as a save or a dead monitor leaves them. */
#pragma once

#include "vmm/host/sandbox/sandbox.h"
#include "vmm/host/store/store.h"

/*
 * Unlinks the files of `kind` (NULL: any) whose generation is within [first, last]. The newest go
 * first, so that a kill leaves no chain with a gap in it.
 */
bool saved_files_drop(const struct entry *entry, const char *kind, uint32_t first, uint32_t last,
                      struct error *error);

/* Drops and compacts what the generation `saved` has made needless. */
void saved_files_tidy(const struct sandbox *sandbox, uint32_t saved);

/* Does nothing unless its monitor paused by itself. */
bool saved_files_complete_pause(const struct sandbox *sandbox, struct error *error);

/* Adopts what a dead monitor left, and seals the disks' layers that were open. */
bool saved_files_recover_disks(const struct sandbox *sandbox, struct error *error);

/* Drops every saved machine and its memory, on which a guest that has booted must not build. */
bool saved_files_drop_memory(const struct entry *entry, struct error *error);

/* Leaves a sandbox that is not running with its disks, as they were last flushed, and no more. */
bool saved_files_keep_disks_only(struct sandbox *sandbox, struct error *error);
