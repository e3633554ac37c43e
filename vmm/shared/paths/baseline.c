#include "vmm/shared/paths/baseline.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/base/path.h"
#include "vmm/shared/paths/host.h"
#include "vmm/shared/paths/journal.h"

struct baseline {
    struct baseline_record *records;
    size_t count;
};

struct loading {
    struct journal_entry *entries;
    size_t count;
};

static void collect(void *context, const struct journal_entry *entry)
{
    struct loading *loading = context;
    /* Another spelling of a path would get past its rules, and could repeat it without end. */
    if (!path_is_plain(entry->record.path))
        return;
    struct journal_entry *copy = array_append(loading->entries, loading->count);
    *copy = *entry;
    copy->record.path = text_copy(entry->record.path);
}

static int by_path_then_age(const void *first_pointer, const void *second_pointer)
{
    const struct journal_entry *first = first_pointer;
    const struct journal_entry *second = second_pointer;
    int order = strcmp(first->record.path, second->record.path);
    return order ? order : (first->offset > second->offset) - (first->offset < second->offset);
}

/* Keeps the entry that counts for each path, and frees the rest. */
static struct baseline *settle(struct loading *loading)
{
    struct baseline *baseline = allocate(1, sizeof *baseline);
    baseline->records = allocate(loading->count + 1, sizeof *baseline->records);
    if (loading->count > 0)
        qsort(loading->entries, loading->count, sizeof *loading->entries, by_path_then_age);
    struct baseline_record *last = NULL;
    for (size_t i = 0; i < loading->count; i++) {
        const struct journal_entry *entry = &loading->entries[i];
        if (!last || !text_equal(last->path, entry->record.path)) {
            last = &baseline->records[baseline->count++];
            *last = entry->record;
        } else if (entry->replaces) {
            free((char *)last->path);
            *last = entry->record;
        } else {
            free((char *)entry->record.path);
        }
    }
    free(loading->entries);
    return baseline;
}

struct baseline *baseline_load(const char *journal_path, struct error *error)
{
    struct loading loading = {0};
    if (!files_exist(journal_path))
        return settle(&loading);
    scoped_fd int fd = journal_open(journal_path, false, error);
    if (fd < 0)
        return NULL;
    uint64_t offset = 0;
    bool complete = journal_scan(fd, &offset, collect, &loading);
    if (!complete)
        error_set_errno(error, "cannot read %s", journal_path);
    scoped(baseline_cleanup) struct baseline *baseline = settle(&loading);
    return complete ? take_pointer(&baseline) : NULL;
}

void baseline_destroy(struct baseline *baseline)
{
    for (size_t i = 0; i < baseline->count; i++)
        free((char *)baseline->records[i].path);
    free(baseline->records);
    free(baseline);
}

const struct baseline_record *baseline_records(const struct baseline *baseline, size_t *count)
{
    *count = baseline->count;
    return baseline->records;
}

static int path_against_record(const void *path, const void *record)
{
    return strcmp(path, ((const struct baseline_record *)record)->path);
}

const struct baseline_record *baseline_find(const struct baseline *baseline, const char *path)
{
    return bsearch(path, baseline->records, baseline->count, sizeof *baseline->records,
                   path_against_record);
}

bool baseline_observe(int root_fd, const char *path, struct baseline_record *now,
                      struct error *error)
{
    struct stat status;
    int result = fs_host_status(root_fd, path, &status);
    errno = -result;
    if (result < 0 && !fs_host_is_missing(result))
        return path_failure("examine", path, error);
    *now = journal_describe(path, result < 0 ? NULL : &status);
    return true;
}

static bool same_time(struct timespec first, struct timespec second)
{
    return first.tv_sec == second.tv_sec && first.tv_nsec == second.tv_nsec;
}

enum baseline_change baseline_compare(const struct baseline_record *then,
                                      const struct baseline_record *now)
{
    if (!then->mode)
        return now->mode ? BASELINE_ADDED : BASELINE_UNCHANGED;
    if (!now->mode)
        return BASELINE_REMOVED;
    if (then->mode != now->mode)
        return BASELINE_MODIFIED;
    if (then->inode == now->inode && then->size == now->size &&
        same_time(then->modified, now->modified) && same_time(then->changed, now->changed))
        return BASELINE_UNCHANGED;
    return S_ISDIR(now->mode) ? BASELINE_ENTRIES : BASELINE_MODIFIED;
}

bool baseline_record_again(const char *journal_path, int root_fd, const char *path,
                           struct error *error)
{
    struct baseline_record now;
    if (!baseline_observe(root_fd, path, &now, error))
        return false;
    scoped_fd int fd = journal_open(journal_path, true, error);
    if (fd < 0)
        return false;
    scoped_writer struct wire_writer bytes = {0};
    journal_encode(&bytes, &now, true);
    if (!io_write(fd, bytes.data, bytes.size, error))
        return failure_within(error, "cannot add to %s", journal_path);
    return true;
}
