/*
 * The file that holds a baseline; docs/internals/file-server.md gives the layout. Writers append
 * whole entries with one write and take no lock. Each entry starts with a marker that no path
 * contains and ends with a checksum, so a reader finds its way past one that a crash cut short.
 */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "vmm/base/wire.h"
#include "vmm/shared/paths/baseline.h"

enum {
    JOURNAL_HEADER_SIZE = 18,
    JOURNAL_ENTRY_LIMIT = PATH_MAX + 64,
    JOURNAL_SIZE_LIMIT = 512 << 20, /* a server adds nothing beyond this */
};

struct journal_entry {
    struct baseline_record record;
    bool replaces; /* otherwise an earlier entry for the path stands */
    uint64_t offset;
};

/* Checks the header. For `appending`, creates the file if need be. */
int journal_open(const char *path, bool appending, struct error *error);

/* Borrows `path`. A NULL `status` describes a missing file. */
struct baseline_record journal_describe(const char *path, const struct stat *status);

void journal_encode(struct wire_writer *bytes, const struct baseline_record *record, bool replaces);

/* The path borrows from `buffer`. */
bool journal_read(int fd, uint64_t offset, uint8_t buffer[JOURNAL_ENTRY_LIMIT],
                  struct journal_entry *entry);

/* Visits the entries from `*offset` on, and moves it past the last. False, with errno, on error. */
bool journal_scan(int fd, uint64_t *offset,
                  void (*visit)(void *context, const struct journal_entry *entry), void *context);
