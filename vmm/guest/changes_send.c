/*
 * The upper layer says what changed, and supplies whatever it holds. The merged view supplies the
 * contents of renamed directories. No other file can change without its name being in the upper
 * layer: the file server shows each hard link as a file of its own, so the overlay indexes none.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/frame.h"
#include "vmm/base/io.h"
#include "vmm/guest/changes.h"
#include "vmm/guest/changes_overlay.h"

struct sender {
    int socket;
    bool broken; /* nothing more can be sent */
    struct wire_writer outbox;
    struct wire_writer payload;
};

/* A directory in both views. Either may lack it, and is then -1. */
struct place {
    int upper;
    int merged;
    const char *path;
    int depth;
    bool renamed; /* a host directory shows through from another path */
};

static bool flush(struct sender *sender, struct error *error)
{
    sender->broken = !io_write(sender->socket, sender->outbox.data, sender->outbox.size, error);
    sender->outbox.size = 0;
    return !sender->broken;
}

/* Sends the payload that has been gathered. */
static bool put(struct sender *sender, enum changes_message type, struct error *error)
{
    frame_put(&sender->outbox, type, sender->payload.data, sender->payload.size);
    sender->payload.size = 0;
    return sender->outbox.size < CHANGES_BLOCK_SIZE || flush(sender, error);
}

static bool put_entry(struct sender *sender, enum changes_message type, const char *name,
                      const struct stat *status, const char *target, struct error *error)
{
    wire_put_text(&sender->payload, name);
    wire_put_u16(&sender->payload, status->st_mode & ACCESSPERMS);
    wire_put_u64(&sender->payload, type == CHANGES_FILE ? status->st_size : 0);
    wire_put_u64(&sender->payload, status->st_mtim.tv_sec);
    wire_put_u32(&sender->payload, status->st_mtim.tv_nsec);
    wire_put_text(&sender->payload, target);
    return put(sender, type, error);
}

static bool cannot_read(const struct place *place, const char *name, struct error *error)
{
    return failure_errno(error, "cannot read %s%s in the sandbox", place->path, name);
}

static bool send_symlink(struct sender *sender, const struct place *place, int directory,
                         const char *name, const struct stat *status, struct error *error)
{
    scoped_free char *target = allocate(PATH_MAX + 1, 1);
    if (readlinkat(directory, name, target, PATH_MAX) < 0)
        return cannot_read(place, name, error);
    return put_entry(sender, CHANGES_SYMLINK, name, status, target, error);
}

/* The first block from `offset` on that may hold data. */
static off_t skip_hole(int fd, off_t offset, off_t size)
{
    off_t data = lseek(fd, offset, SEEK_DATA);
    if (data < 0)
        return errno == ENXIO ? size : offset;
    return data - data % CHANGES_BLOCK_SIZE;
}

static bool send_file(struct sender *sender, const struct place *place, int directory,
                      const char *name, const struct stat *status, struct error *error)
{
    /* The flags are for when something else has taken the file's place since it was examined. */
    scoped_fd int fd =
        openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT || cannot_read(place, name, error);
    if (!put_entry(sender, CHANGES_FILE, name, status, NULL, error))
        return false;
    off_t size = status->st_size;
    for (off_t offset = 0; (offset = skip_hole(fd, offset, size)) < size;) {
        size_t length = MIN(size - offset, CHANGES_BLOCK_SIZE);
        wire_put_u64(&sender->payload, offset);
        uint8_t *block = memset(wire_extend(&sender->payload, length), 0, length);
        if (TEMP_FAILURE_RETRY(pread(fd, block, length, offset)) < 0)
            return cannot_read(place, name, error);
        if (block[0] == 0 && memcmp(block, block + 1, length - 1) == 0)
            sender->payload.size = 0;
        else if (!put(sender, CHANGES_DATA, error))
            return false;
        offset += (off_t)length;
    }
    return true;
}

static bool send_contents(struct sender *sender, const struct place *place, struct error *error);

static bool send_directory(struct sender *sender, const struct place *parent, const char *name,
                           const struct stat *status, struct error *error)
{
    if (parent->depth == CHANGES_DEPTH_LIMIT)
        return failure(error, "directories in the branch are nested more than %d deep; remove them",
                       CHANGES_DEPTH_LIMIT);
    scoped_free char *path = text_format("%s%s/", parent->path, name);
    scoped_fd int upper = overlay_open_directory(parent->upper, name);
    bool opaque = overlay_is_opaque(upper);
    bool renamed = !opaque && (parent->renamed || overlay_is_renamed(upper));
    scoped_fd int merged = overlay_open_directory(parent->merged, name);
    struct place place = {upper, merged, path, parent->depth + 1, renamed};
    if (renamed && merged < 0)
        return errno == ENOENT || errno == EACCES || cannot_read(parent, name, error);
    return put_entry(sender, opaque || renamed ? CHANGES_WHOLE_DIRECTORY : CHANGES_DIRECTORY, name,
                     status, NULL, error) &&
           send_contents(sender, &place, error) && put(sender, CHANGES_CLOSE, error);
}

static bool send_entry(struct sender *sender, const struct place *place, const char *name,
                       struct error *error)
{
    struct stat status;
    int directory = place->upper;
    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        directory = place->merged;
        /* A name may vanish meanwhile, and the host refuses those that its rules deny. */
        if (directory < 0 || fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            return directory < 0 || errno == ENOENT || errno == EACCES ||
                   cannot_read(place, name, error);
    }
    if (S_ISDIR(status.st_mode))
        return send_directory(sender, place, name, &status, error);
    if (S_ISREG(status.st_mode))
        return send_file(sender, place, directory, name, &status, error);
    if (S_ISLNK(status.st_mode))
        return send_symlink(sender, place, directory, name, &status, error);
    return put_entry(sender, CHANGES_REMOVED, name, &status, NULL, error);
}

static bool send_contents(struct sender *sender, const struct place *place, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if ((place->upper >= 0 && !overlay_list(place->upper, &names)) ||
        (place->renamed && !overlay_list(place->merged, &names)))
        return cannot_read(place, ".", error);
    for (size_t index = 0; index < names.count; index++) {
        bool repeated = index > 0 && text_equal(names.items[index], names.items[index - 1]);
        if (!repeated && !send_entry(sender, place, names.items[index], error))
            return false;
    }
    return true;
}

bool changes_send(int socket, int upper, int merged, struct error *error)
{
    struct sender sender = {.socket = socket};
    scoped_fd int view = overlay_open_view(merged);
    struct place root = {.upper = upper, .merged = view, .path = ""};
    bool sent = send_contents(&sender, &root, error) && put(&sender, CHANGES_END, error) &&
                flush(&sender, error);
    if (!sent && !sender.broken) {
        struct error ignored;
        sender.payload.size = 0;
        wire_put_text(&sender.payload, error->message);
        if (put(&sender, CHANGES_FAILED, &ignored))
            flush(&sender, &ignored);
    }
    wire_writer_clear(&sender.outbox);
    wire_writer_clear(&sender.payload);
    return sent;
}
