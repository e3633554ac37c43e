#include "guest-init/system/system.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"
#include "vmm/base/text.h"

enum {
    APPEND_LIMIT = 4 << 20
};

bool system_write(int directory, const char *path, const char *text, struct error *error)
{
    scoped_fd int fd = openat(directory, path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    return (fd >= 0 && write(fd, text, strlen(text)) >= 0) ||
           failure_errno(error, "cannot write %s", path);
}

void system_read(int directory, const char *path, char *text, size_t capacity)
{
    scoped_fd int fd = openat(directory, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, text, capacity - 1);
    text[MAX(size, 0)] = '\0';
}

bool system_make_directories(const char *path, struct error *error)
{
    scoped_free char *partial = text_copy(path);
    for (char *end = partial; *end;) {
        end = strchrnul(end + 1, '/');
        char separator = *end;
        *end = '\0';
        if (mkdir(partial, 0755) < 0 && errno != EEXIST)
            return failure_errno(error, "cannot create %s", partial);
        *end = separator;
    }
    return true;
}

bool system_append_once(const char *path, const char *text)
{
    scoped_fd int fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0644);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        status.st_size > APPEND_LIMIT)
        return false;
    struct error ignored;
    scoped_free char *present = allocate(status.st_size + 1, 1);
    if (!io_read_at(fd, present, status.st_size, 0, &ignored))
        return false;
    scoped_free char *addition = text_format("\n%s", text);
    return strstr(present, text) || io_write(fd, addition, strlen(addition), &ignored);
}

void system_close_others(int kept)
{
    close_range(STDERR_FILENO + 1, kept - 1, 0);
    close_range(kept + 1, ~0U, 0);
}
