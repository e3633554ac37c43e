#include "vmm/shared/paths/journal.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/io.h"
#include "vmm/shared/paths/hash.h"

enum {
    ENTRY_MARKER = 0x00b500e1,
    /* Not a byte of the marker, so the start of one entry cannot complete a torn one. */
    ENTRY_END = '\n',
    SCAN_WINDOW = 256 << 10,
};

static const char header[JOURNAL_HEADER_SIZE + 1] = "cordon baseline 1\n";

int journal_open(const char *path, bool appending, struct error *error)
{
    int flags = appending ? O_RDWR | O_APPEND | O_CREAT : O_RDONLY;
    scoped_fd int fd = open(path, flags | O_CLOEXEC, 0600);
    char found[sizeof header - 1];
    ssize_t size = fd < 0 ? -1 : pread(fd, found, sizeof found, 0);
    if (size < 0) {
        error_set_errno(error, "cannot open the baseline %s", path);
        return -1;
    }
    if (memcmp(found, header, size) != 0) {
        error_set(error, "%s is not a baseline that this version reads; upgrade Cordon", path);
        return -1;
    }
    if (appending && !io_write(fd, header + size, sizeof found - size, error)) {
        error_prefix(error, "cannot start the baseline %s", path);
        return -1;
    }
    return take_fd(&fd);
}

struct baseline_record journal_describe(const char *path, const struct stat *status)
{
    if (!status)
        return (struct baseline_record){.path = path};
    return (struct baseline_record){
        .path = path,
        .mode = status->st_mode,
        .inode = status->st_ino,
        .size = status->st_size,
        .modified = status->st_mtim,
        .changed = status->st_ctim,
    };
}

static void put_time(struct wire_writer *bytes, struct timespec time)
{
    wire_put_u64(bytes, time.tv_sec);
    wire_put_u32(bytes, time.tv_nsec);
}

static struct timespec get_time(struct wire_reader *bytes)
{
    struct timespec time = {.tv_sec = (time_t)wire_get_u64(bytes)};
    time.tv_nsec = wire_get_u32(bytes);
    return time;
}

void journal_encode(struct wire_writer *bytes, const struct baseline_record *record, bool replaces)
{
    size_t start = bytes->size;
    wire_put_u32(bytes, ENTRY_MARKER);
    wire_put_u8(bytes, replaces);
    wire_put_u32(bytes, record->mode);
    wire_put_u64(bytes, record->inode);
    wire_put_u64(bytes, record->size);
    put_time(bytes, record->modified);
    put_time(bytes, record->changed);
    wire_put_text(bytes, record->path);
    wire_put_u64(bytes, XXH3_64bits(bytes->data + start, bytes->size - start));
    wire_put_u8(bytes, ENTRY_END);
}

/* Returns the size of the entry at the start of `data`, or 0 if there is none. */
static size_t decode(const uint8_t *data, size_t size, struct journal_entry *entry)
{
    size = size < JOURNAL_ENTRY_LIMIT ? size : JOURNAL_ENTRY_LIMIT;
    struct wire_reader bytes = wire_reader_of(data, size);
    if (wire_get_u32(&bytes) != ENTRY_MARKER)
        return 0;
    entry->replaces = wire_get_u8(&bytes);
    entry->record.mode = wire_get_u32(&bytes);
    entry->record.inode = wire_get_u64(&bytes);
    entry->record.size = wire_get_u64(&bytes);
    entry->record.modified = get_time(&bytes);
    entry->record.changed = get_time(&bytes);
    entry->record.path = wire_get_text(&bytes);
    uint64_t expected = XXH3_64bits(data, size - bytes.size);
    bool whole = wire_get_u64(&bytes) == expected && wire_get_u8(&bytes) == ENTRY_END;
    return whole ? size - bytes.size : 0;
}

bool journal_read(int fd, uint64_t offset, uint8_t buffer[JOURNAL_ENTRY_LIMIT],
                  struct journal_entry *entry)
{
    ssize_t size = pread(fd, buffer, JOURNAL_ENTRY_LIMIT, (off_t)offset);
    entry->offset = offset;
    return size > 0 && decode(buffer, size, entry) > 0;
}

bool journal_scan(int fd, uint64_t *offset,
                  void (*visit)(void *context, const struct journal_entry *entry), void *context)
{
    scoped_free uint8_t *window = reallocate(NULL, SCAN_WINDOW, 1);
    /* The front end may append beyond the limit of a server. */
    for (uint64_t start = *offset; start < UINT64_C(2) * JOURNAL_SIZE_LIMIT;) {
        ssize_t size = pread(fd, window, SCAN_WINDOW, (off_t)start);
        if (size < 0)
            return false;
        bool last = size < SCAN_WINDOW;
        size_t end = last ? size : size - JOURNAL_ENTRY_LIMIT;
        size_t done = 0;
        while (done < end) {
            struct journal_entry entry = {.offset = start + done};
            size_t used = decode(window + done, size - done, &entry);
            if (used > 0) {
                visit(context, &entry);
                *offset = entry.offset + used;
            }
            done += used > 0 ? used : 1;
        }
        if (last)
            break;
        start += done;
    }
    return true;
}
