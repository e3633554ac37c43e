#include "devices/fs/core/recorder.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "vmm/base/io.h"
#include "vmm/shared/paths/hash.h"

enum {
    PATH_COUNT_LIMIT = 3 << 20,
    /* The guest can invent missing names without end; they must leave room for real ones. */
    MISSING_COUNT_LIMIT = 1 << 20,
    MISSING_SIZE_LIMIT = JOURNAL_SIZE_LIMIT / 2,
};

struct slot {
    uint64_t key;    /* 0: free */
    uint64_t offset; /* 0: not yet read back, which is the only way to learn where an append went */
};

struct fs_recorder {
    int fd;
    struct slot *slots; /* open addressing; NULL until the journal is loaded */
    size_t capacity, count, missing_count;
    uint64_t scanned;
    uint64_t size; /* leaves out what others appended since the last scan */
    struct wire_writer queued;
};

struct fs_recorder *fs_recorder_create(const char *journal_path, struct error *error)
{
    int fd = journal_open(journal_path, true, error);
    if (fd < 0)
        return NULL;
    struct fs_recorder *recorder = allocate(1, sizeof *recorder);
    recorder->fd = fd;
    return recorder;
}

void fs_recorder_destroy(struct fs_recorder *recorder)
{
    close(recorder->fd);
    free(recorder->slots);
    wire_writer_clear(&recorder->queued);
    free(recorder);
}

/* The slot that holds `key`, or the free one where it belongs. */
static struct slot *probe(const struct fs_recorder *recorder, uint64_t key)
{
    size_t index = key % recorder->capacity;
    while (recorder->slots[index].key && recorder->slots[index].key != key)
        index = (index + 1) % recorder->capacity;
    return &recorder->slots[index];
}

static void grow(struct fs_recorder *recorder)
{
    scoped_free struct slot *old = recorder->slots;
    size_t old_capacity = old ? recorder->capacity : 0;
    recorder->capacity = old_capacity ? 2 * old_capacity : 64;
    recorder->slots = allocate(recorder->capacity, sizeof *old);
    for (size_t i = 0; i < old_capacity; i++) {
        if (old[i].key)
            *probe(recorder, old[i].key) = old[i];
    }
}

static bool add(struct fs_recorder *recorder, uint64_t key, bool missing)
{
    if (recorder->count == PATH_COUNT_LIMIT)
        return false;
    if (recorder->count == recorder->capacity / 4 * 3)
        grow(recorder);
    probe(recorder, key)->key = key;
    recorder->count++;
    recorder->missing_count += missing;
    return true;
}

static void index_entry(void *context, const struct journal_entry *entry)
{
    struct fs_recorder *recorder = context;
    uint64_t key = fs_hash_path(entry->record.path);
    if (!probe(recorder, key)->key && !add(recorder, key, entry->record.mode == 0))
        return;
    struct slot *slot = probe(recorder, key);
    if (!slot->offset || entry->replaces)
        slot->offset = entry->offset;
}

static void catch_up(struct fs_recorder *recorder)
{
    if (!recorder->slots)
        grow(recorder);
    /* After a read error some paths are recorded twice, and readers keep the first record. */
    (void)journal_scan(recorder->fd, &recorder->scanned, index_entry, recorder);
    if (recorder->size < recorder->scanned)
        recorder->size = recorder->scanned;
}

static bool has_room(const struct fs_recorder *recorder, bool missing)
{
    if (missing)
        return recorder->missing_count < MISSING_COUNT_LIMIT && recorder->size < MISSING_SIZE_LIMIT;
    return recorder->size < JOURNAL_SIZE_LIMIT;
}

void fs_recorder_note(struct fs_recorder *recorder, const char *path, const struct stat *status)
{
    if (!recorder->slots)
        catch_up(recorder);
    uint64_t key = fs_hash_path(path);
    if (probe(recorder, key)->key || !has_room(recorder, !status) || !add(recorder, key, !status))
        return;
    size_t before = recorder->queued.size;
    struct baseline_record record = journal_describe(path, status);
    journal_encode(&recorder->queued, &record, false);
    recorder->size += recorder->queued.size - before;
}

int fs_recorder_flush(struct fs_recorder *recorder)
{
    if (recorder->queued.size == 0)
        return 0;
    struct error error;
    if (!io_write(recorder->fd, recorder->queued.data, recorder->queued.size, &error))
        return error.code == ENOSPC ? -ENOSPC : -EIO;
    wire_writer_clear(&recorder->queued);
    return 0;
}

bool fs_recorder_find(struct fs_recorder *recorder, uint64_t key,
                      uint8_t buffer[JOURNAL_ENTRY_LIMIT], struct baseline_record *record)
{
    catch_up(recorder);
    uint64_t offset = probe(recorder, key)->offset;
    struct journal_entry entry;
    if (!offset || !journal_read(recorder->fd, offset, buffer, &entry))
        return false;
    *record = entry.record;
    return true;
}
