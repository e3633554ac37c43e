#include "vmm/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* Accounts for one call's result. False ends the transfer with `error` set. */
static bool advance(int fd, short direction, ssize_t result, size_t *done, struct error *error)
{
    if (result > 0) {
        *done += result;
    } else if (result == 0) {
        return refusal(error, EPIPE, "the data ended early");
    } else if (errno == EAGAIN) {
        io_wait(fd, direction, -1);
    } else if (errno != EINTR) {
        return failure_errno(error, "cannot %s", direction == POLLIN ? "read" : "write");
    }
    return true;
}

bool io_read(int fd, void *buffer, size_t size, struct error *error)
{
    for (size_t done = 0; done < size;) {
        if (!advance(fd, POLLIN, read(fd, (char *)buffer + done, size - done), &done, error))
            return false;
    }
    return true;
}

bool io_read_at(int fd, void *buffer, size_t size, uint64_t offset, struct error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t result = pread(fd, (char *)buffer + done, size - done, (off_t)(offset + done));
        if (!advance(fd, POLLIN, result, &done, error))
            return false;
    }
    return true;
}

bool io_write(int fd, const void *buffer, size_t size, struct error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t result = write(fd, (const char *)buffer + done, size - done);
        if (!advance(fd, POLLOUT, result, &done, error))
            return false;
    }
    return true;
}

bool io_write_at(int fd, const void *buffer, size_t size, uint64_t offset, struct error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t result =
            pwrite(fd, (const char *)buffer + done, size - done, (off_t)(offset + done));
        if (!advance(fd, POLLOUT, result, &done, error))
            return false;
    }
    return true;
}

bool io_wait(int fd, short events, int milliseconds)
{
    struct pollfd watched = {.fd = fd, .events = events};
    return TEMP_FAILURE_RETRY(poll(&watched, 1, milliseconds)) > 0;
}

void io_set_nonblocking(int fd, bool nonblocking)
{
    int flags = fcntl(fd, F_GETFL);
    fcntl(fd, F_SETFL, nonblocking ? flags | O_NONBLOCK : flags & ~O_NONBLOCK);
}

bool io_is_null_device(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3);
}

bool io_is_same_file(int first, int second)
{
    struct stat one;
    struct stat other;
    return fstat(first, &one) == 0 && fstat(second, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

void io_random(void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t result = TEMP_FAILURE_RETRY(getrandom((char *)buffer + done, size - done, 0));
        if (result <= 0)
            abort();
        done += result;
    }
}
