#include "vmm/shared/packs/git_entries.h"

#include "vmm/base/cleanup.h"
#include "vmm/shared/packs/git_index.h"

#include <stdlib.h>
#include <string.h>

enum {
    NAMES_PER_BYTE = 4 /* version 4 stores only what a path does not share with the last */
};

void git_entries_read(struct git_entries *entries, const void *bytes, size_t size)
{
    struct git_index_cursor cursor;
    struct git_index_record record;
    if (!git_index_start(&cursor, bytes, size))
        return;
    entries->hash_size = cursor.hash_size;
    entries->items = reallocate(NULL, cursor.count + 1, sizeof *entries->items);
    while (entries->names.size / NAMES_PER_BYTE < size && git_index_next(&cursor, &record)) {
        if (record.flags & GIT_INDEX_INTENDED)
            continue;
        struct git_entry *entry = &entries->items[entries->count++];
        *entry = (struct git_entry){.name = entries->names.size, .mode = record.mode};
        memcpy(entry->hash, record.hash, cursor.hash_size);
        wire_put_raw(&entries->names, record.path, strlen(record.path) + 1);
    }
}

void git_entries_clear(struct git_entries *entries)
{
    free(entries->items);
    wire_writer_clear(&entries->names);
    *entries = (struct git_entries){0};
}

const char *git_entries_path(const struct git_entries *entries, const struct git_entry *entry)
{
    return (const char *)entries->names.data + entry->name;
}

const struct git_entry *git_entries_find(const struct git_entries *entries, const char *path)
{
    for (size_t low = 0, high = entries->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        int order = strcmp(git_entries_path(entries, &entries->items[middle]), path);
        if (order == 0)
            return &entries->items[middle];
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

bool git_entries_match(const struct git_entries *entries, const struct git_entry *entry,
                       const struct wire_writer *contents)
{
    scoped_free char *header = text_format("blob %zu", contents->size);
    scoped_writer struct wire_writer blob = {0};
    wire_put_raw(&blob, header, strlen(header) + 1);
    wire_put_raw(&blob, contents->data, contents->size);
    uint8_t hash[sizeof entry->hash];
    git_index_hash(blob.data, blob.size, entries->hash_size, hash);
    return memcmp(hash, entry->hash, entries->hash_size) == 0;
}
