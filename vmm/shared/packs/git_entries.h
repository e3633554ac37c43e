/* The entries of a git index (git_index.h), to be found by path. */
#pragma once

#include "vmm/base/wire.h"

struct git_entry {
    size_t name; /* its position in `names` */
    uint32_t mode;
    uint8_t hash[32];
};

/* Zeroed, it is empty. */
struct git_entries {
    struct git_entry *items;
    size_t count, hash_size;
    struct wire_writer names;
};

/* Leaves out what is only intended to be added. Bytes that are no index have no entries. */
void git_entries_read(struct git_entries *entries, const void *bytes, size_t size);
void git_entries_clear(struct git_entries *entries);

const char *git_entries_path(const struct git_entries *entries, const struct git_entry *entry);
const struct git_entry *git_entries_find(const struct git_entries *entries, const char *path);

/* Whether the entry's blob is exactly these bytes. */
bool git_entries_match(const struct git_entries *entries, const struct git_entry *entry,
                       const struct wire_writer *contents);
