#include "vmm/review/version.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "devices/fs/host.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/frame.h"
#include "vmm/base/io.h"
#include "vmm/guest/changes.h"

/* Steps through the blocks that are not all zeros, so that a hole of any size costs nothing. */
struct cursor {
    const struct version *version;
    struct wire_reader frames;
    int fd;
    uint8_t *buffer;
    uint64_t offset;
    struct wire_reader block; /* empty at the end */
};

static void cursor_close(struct cursor *cursor)
{
    close_fd(&cursor->fd);
    free_pointer(&cursor->buffer);
}

#define scoped_cursor scoped(cursor_close)

static struct cursor cursor_of(const struct version *version)
{
    return (struct cursor){.version = version, .frames = version->contents, .fd = -1};
}

static void next_in_changeset(struct cursor *cursor)
{
    struct frame frame;
    if (S_ISLNK(cursor->version->mode)) {
        cursor->block = cursor->frames;
        cursor->frames.size = 0;
    } else if (frame_parse(&cursor->frames, &frame) == FRAME_COMPLETE) {
        cursor->offset = wire_get_u64(&frame.payload);
        cursor->block = frame.payload;
    }
}

static bool open_on_host(struct cursor *cursor)
{
    const struct version *version = cursor->version;
    int flags = S_ISLNK(version->mode) ? O_PATH : O_RDONLY | O_NONBLOCK | O_NOCTTY;
    int fd = fs_host_open(version->root, version->path, flags);
    if (fd < 0) {
        errno = -fd;
        return false;
    }
    cursor->fd = fd;
    cursor->buffer = allocate(MIN(version->size, CHANGES_BLOCK_SIZE), 1);
    return true;
}

static bool next_on_host(struct cursor *cursor)
{
    uint64_t size = cursor->version->size;
    if (cursor->offset >= size)
        return true;
    if (cursor->fd < 0 && !open_on_host(cursor))
        return false;
    bool link = S_ISLNK(cursor->version->mode);
    off_t data = link ? 0 : lseek(cursor->fd, (off_t)cursor->offset, SEEK_DATA);
    if (data < 0 || (uint64_t)data >= size)
        return data >= 0 || errno == ENXIO;
    cursor->offset = data - data % CHANGES_BLOCK_SIZE;
    size_t length = MIN(size - cursor->offset, CHANGES_BLOCK_SIZE);
    memset(cursor->buffer, 0, length);
    cursor->block = wire_reader_of(cursor->buffer, length);
    return (link ? readlinkat(cursor->fd, "", (char *)cursor->buffer, length)
                 : pread(cursor->fd, cursor->buffer, length, (off_t)cursor->offset)) >= 0;
}

static bool cursor_next(struct cursor *cursor, struct error *error)
{
    struct wire_reader *block = &cursor->block;
    do {
        cursor->offset += block->size;
        block->size = 0;
        if (cursor->version->root < 0)
            next_in_changeset(cursor);
        else if (!next_on_host(cursor))
            return path_failure("read", cursor->version->path, error);
    } while (block->size > 0 && block->data[0] == 0 &&
             memcmp(block->data, block->data + 1, block->size - 1) == 0);
    return true;
}

mode_t version_git_mode(const struct version *version)
{
    if (!S_ISREG(version->mode))
        return version->mode & S_IFMT;
    return S_IFREG | (version->mode & S_IXUSR ? 0755 : 0644);
}

bool version_observe(struct version *version, int root, const char *path, struct error *error)
{
    *version = version_absent(path);
    struct stat status;
    int result = fs_host_status(root, path, &status);
    if (result < 0) {
        errno = -result;
        return fs_host_is_missing(result) || path_failure("examine", path, error);
    }
    version->mode = status.st_mode;
    version->size = version_has_contents(version) ? status.st_size : 0;
    version->modified = status.st_mtim;
    version->root = root;
    version->device = status.st_dev;
    version->inode = status.st_ino;
    return true;
}

bool version_compare(const struct version *first, const struct version *second, bool *equal,
                     struct error *error)
{
    *equal = version_git_mode(first) == version_git_mode(second) && first->size == second->size;
    scoped_cursor struct cursor left = cursor_of(first);
    scoped_cursor struct cursor right = cursor_of(second);
    while (*equal) {
        if (!cursor_next(&left, error) || !cursor_next(&right, error))
            return false;
        *equal = left.block.size == right.block.size;
        if (!*equal || left.block.size == 0)
            break;
        *equal = left.offset == right.offset &&
                 memcmp(left.block.data, right.block.data, left.block.size) == 0;
    }
    return true;
}

bool version_load(const struct version *version, struct wire_writer *contents, struct error *error)
{
    contents->size = 0;
    uint8_t *bytes = memset(wire_extend(contents, version->size + 1), 0, version->size + 1);
    contents->size--;
    scoped_cursor struct cursor cursor = cursor_of(version);
    while (cursor_next(&cursor, error)) {
        if (cursor.block.size == 0)
            return true;
        memcpy(bytes + cursor.offset, cursor.block.data, cursor.block.size);
    }
    return false;
}

bool version_write(const struct version *version, int fd, struct error *error)
{
    scoped_cursor struct cursor cursor = cursor_of(version);
    while (cursor_next(&cursor, error)) {
        if (cursor.block.size == 0)
            return ftruncate(fd, (off_t)version->size) == 0 ||
                   path_failure("write", version->path, error);
        if (!io_write_at(fd, cursor.block.data, cursor.block.size, cursor.offset, error)) {
            errno = error->code;
            return path_failure("write", version->path, error);
        }
    }
    return false;
}
