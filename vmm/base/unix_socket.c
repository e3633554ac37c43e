#include "vmm/base/unix_socket.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/text.h"

/* An address holds 107 bytes, so a longer path is reached through its directory's descriptor. */
static bool make_address(const char *path, struct sockaddr_un *address, int *directory)
{
    const size_t room = sizeof address->sun_path;
    address->sun_family = AF_UNIX;
    if ((size_t)snprintf(address->sun_path, room, "%s", path) < room)
        return true;
    scoped_free char *parent = text_copy(path);
    char *slash = strrchr(parent, '/');
    errno = ENAMETOOLONG;
    if (!slash)
        return false;
    *slash = '\0';
    *directory = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return *directory >= 0 && (size_t)snprintf(address->sun_path, room, "/proc/self/fd/%d/%s",
                                               *directory, slash + 1) < room;
}

int unix_socket_listen(const char *path, struct error *error)
{
    struct sockaddr_un address = {0};
    scoped_fd int directory = -1;
    scoped_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    unlink(path);
    if (fd < 0 || !make_address(path, &address, &directory) ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0) {
        error_set_errno(error, "cannot listen at %s", path);
        return -1;
    }
    return take_fd(&fd);
}

int unix_socket_connect(const char *path, int flags, struct error *error)
{
    struct sockaddr_un address = {0};
    scoped_fd int directory = -1;
    scoped_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
    if (fd < 0 || !make_address(path, &address, &directory) ||
        TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof address)) < 0) {
        error_set_errno(error, "cannot connect to %s", path);
        return -1;
    }
    return take_fd(&fd);
}

bool unix_socket_pair(int *first, int *second, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return failure_errno(error, "cannot create a socket");
    *first = ends[0];
    *second = ends[1];
    return true;
}
