#include "guest-init/files/transfers.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-init/files/places.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/frame.h"
#include "vmm/base/io.h"
#include "vmm/shared/protocol/protocol.h"

/* Never waits on a FIFO. */
static int open_regular(const char *path, int flags, struct stat *status, struct error *error)
{
    const char *verb = (flags & O_ACCMODE) == O_RDONLY ? "read" : "write";
    scoped_fd int fd = open(path, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0644);
    bool opened = fd >= 0 && fstat(fd, status) == 0;
    if (opened && S_ISREG(status->st_mode))
        return take_fd(&fd);
    if (opened)
        errno = S_ISDIR(status->st_mode) ? EISDIR : ENXIO;
    error_set_errno(error, "cannot %s %s", verb, path);
    if (error->code == ENXIO) {
        error_set(error, "cannot %s %s: it is not a regular file; use a command", verb, path);
        error->code = EINVAL;
    }
    return -1;
}

bool transfer_out(int socket, const char *path, uint64_t offset, struct error *error)
{
    struct stat status;
    scoped_fd int file = open_regular(path, O_RDONLY, &status, error);
    if (file < 0)
        return false;
    if (offset > 0 && lseek(file, (off_t)offset, SEEK_SET) < 0)
        return failure_errno(error, "cannot seek in %s", path);
    if (!place_send(socket, path, error))
        return false;
    scoped_writer struct wire_writer piece = {0};
    wire_extend(&piece, INIT_PIECE_SIZE);
    for (;;) {
        ssize_t size = read(file, piece.data, INIT_PIECE_SIZE);
        if (size < 0)
            return failure_errno(error, "cannot read %s", path);
        if (size == 0)
            return frame_send(socket, INIT_DONE, NULL, error);
        piece.size = size;
        if (!frame_send(socket, INIT_BYTES, &piece, error))
            return false;
    }
}

static bool receive_into(int socket, int file, const char *path, struct error *error)
{
    if (!frame_send(socket, INIT_DONE, NULL, error))
        return false;
    scoped_writer struct wire_writer buffer = {0};
    for (struct frame frame; frame_receive(socket, -1, &buffer, &frame, error);) {
        if (frame.type != INIT_BYTES)
            return frame.type == INIT_DONE || failure(error, "guest-init received a stray frame");
        if (!io_write(file, frame.payload.data, frame.payload.size, error))
            return failure_within(error, "%s", path);
    }
    return false;
}

/*
 * The new contents wait elsewhere until they are whole, so that a broken upload loses nothing.
 * They are then copied in rather than renamed over, which keeps the file's links and mode, and
 * lets its watchers see a write.
 */
static bool replace_contents(int socket, int file, const char *path, struct error *error)
{
    scoped_fd int spool = open("/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (spool < 0)
        return failure_errno(error, "cannot keep the new %s in /tmp", path);
    if (!receive_into(socket, spool, path, error))
        return false;
    off_t size = lseek(spool, 0, SEEK_CUR);
    bool fits = size == 0 || fallocate(file, FALLOC_FL_KEEP_SIZE, 0, size) == 0 || errno != ENOSPC;
    return (fits && lseek(spool, 0, SEEK_SET) == 0 && files_copy_contents(spool, file) &&
            ftruncate(file, size) == 0) ||
           failure_errno(error, "cannot write %s", path);
}

bool transfer_in(int socket, const char *path, const struct text_list *metadata,
                 struct error *error)
{
    if (!place_make_parents(path, error))
        return false;
    struct stat status;
    scoped_fd int file = open_regular(path, O_WRONLY | O_CREAT | O_EXCL, &status, error);
    bool created = file >= 0;
    if (!created && error->code == EEXIST)
        file = open_regular(path, O_WRONLY | O_CREAT, &status, error);
    if (file < 0)
        return false;
    bool written = (status.st_size == 0 ? receive_into(socket, file, path, error)
                                        : replace_contents(socket, file, path, error)) &&
                   place_set_metadata(file, path, metadata, error);
    if (!written && created)
        unlink(path);
    else if (!written && status.st_size == 0 && ftruncate(file, 0) < 0)
        error_append(error, "; part of it was written");
    close_fd(&file);
    return written && place_send(socket, path, error);
}
