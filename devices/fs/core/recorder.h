/* The server's side of a baseline. Nothing is read from the journal until it is first needed. */
#pragma once

#include "vmm/shared/paths/journal.h"

struct fs_recorder;

struct fs_recorder *fs_recorder_create(const char *journal_path, struct error *error);
void fs_recorder_destroy(struct fs_recorder *recorder);

/* Queues an entry, unless the path has one or the journal is full. NULL: the path is missing. */
void fs_recorder_note(struct fs_recorder *recorder, const char *path, const struct stat *status);

/* Writes what is queued. Returns 0, or a negative errno and keeps it queued. */
int fs_recorder_flush(struct fs_recorder *recorder);

/* Finds the baseline of the path whose fs_hash_path is `key`. The path borrows from `buffer`. */
bool fs_recorder_find(struct fs_recorder *recorder, uint64_t key,
                      uint8_t buffer[JOURNAL_ENTRY_LIMIT], struct baseline_record *record);
