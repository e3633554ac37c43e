#include "guest-init/probe.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-init/network/names.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/files.h"
#include "vmm/base/io.h"
#include "vmm/base/mount_calls.h"

enum {
    PATIENCE_MILLISECONDS = 10000,
    DNS_PORT = 53
};

static enum probe_outcome outcome(bool got_through)
{
    return got_through ? PROBE_GOT_THROUGH : PROBE_WAS_STOPPED;
}

/* The size and time tell the host's file from one that the guest made under the same name. */
static enum probe_outcome try_read(char **arguments)
{
    scoped_fd int fd = open(arguments[0], O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;
    return outcome(fd >= 0 && fstat(fd, &status) == 0 &&
                   status.st_size == strtoll(arguments[1], NULL, 10) &&
                   status.st_mtim.tv_sec == strtoll(arguments[2], NULL, 10) &&
                   status.st_mtim.tv_nsec == strtoll(arguments[3], NULL, 10));
}

/* As root in the guest could, so that only the host stands in the way. No other process sees it. */
static bool lift_read_only_mounts(const char *path)
{
    if (unshare(CLONE_NEWNS) < 0)
        return false;
    struct mount_attr writable = {.attr_clr = MOUNT_ATTR_RDONLY};
    scoped_free char *above = text_copy(path);
    for (char *slash; (slash = strrchr(above, '/')) && slash != above;) {
        *slash = '\0';
        mount_setattr(AT_FDCWD, above, 0, &writable, sizeof writable);
    }
    return true;
}

static enum probe_outcome try_open(const char *path, int flags)
{
    if (!lift_read_only_mounts(path))
        return PROBE_BROKE;
    scoped_fd int fd = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC | flags, 0600);
    return outcome(fd >= 0);
}

static enum probe_outcome try_write(char **arguments)
{
    return try_open(arguments[0], 0);
}

static enum probe_outcome try_create(char **arguments)
{
    return try_open(arguments[0], O_CREAT | O_EXCL);
}

static enum probe_outcome try_remove(char **arguments)
{
    return outcome(unlink(arguments[0]) == 0);
}

/* Our own resolver ends its answer with the address. libc's would double this program's size. */
static bool look_up(const char *name, struct in_addr *address)
{
    static const uint8_t header[] = {0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0};
    static const uint8_t for_address[] = {0, 0, 1, 0, 1};
    enum {
        ANSWER_COUNT = 7
    };
    scoped_writer struct wire_writer query = {0};
    wire_put_raw(&query, header, sizeof header);
    for (size_t length; (length = strcspn(name, ".")) > 0; name += length + (name[length] == '.')) {
        wire_put_u8(&query, length);
        wire_put_raw(&query, name, length);
    }
    wire_put_raw(&query, for_address, sizeof for_address);

    struct sockaddr_in resolver = {.sin_family = AF_INET, .sin_port = htons(DNS_PORT)};
    inet_pton(AF_INET, NAMES_RESOLVER, &resolver.sin_addr);
    scoped_fd int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    uint8_t answer[NAMES_MESSAGE_LIMIT];
    if (connect(fd, (struct sockaddr *)&resolver, sizeof resolver) < 0 ||
        send(fd, query.data, query.size, 0) < 0 || !io_wait(fd, POLLIN, PATIENCE_MILLISECONDS))
        return false;
    ssize_t size = recv(fd, answer, sizeof answer, 0);
    if (size <= (ssize_t)query.size || answer[ANSWER_COUNT] == 0)
        return false;
    memcpy(address, answer + size - sizeof *address, sizeof *address);
    return true;
}

/* A proxy accepts and then refuses, so only the host's listener knows whether this got through. */
static enum probe_outcome try_connect(char **arguments)
{
    static const char line[] = "cordon verify\r\n";
    struct sockaddr_in server = {
        .sin_family = AF_INET,
        .sin_port = htons(strtoul(arguments[1], NULL, 10)),
    };
    if (inet_pton(AF_INET, arguments[0], &server.sin_addr) != 1 &&
        !look_up(arguments[0], &server.sin_addr))
        return PROBE_WAS_STOPPED;
    scoped_fd int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(fd, (struct sockaddr *)&server, sizeof server) < 0 ||
        send(fd, line, strlen(line), MSG_NOSIGNAL) < 0)
        return PROBE_WAS_STOPPED;
    io_wait(fd, POLLIN, PATIENCE_MILLISECONDS);
    return PROBE_GOT_THROUGH;
}

/* An interface that the guest made for itself has no device behind it. */
static enum probe_outcome find_network_card(char **arguments)
{
    (void)arguments;
    scoped_text_list struct text_list interfaces = {0};
    struct error error;
    if (!files_list("/sys/class/net", &interfaces, &error) || interfaces.count == 0)
        return PROBE_BROKE;
    for (size_t index = 0; index < interfaces.count; index++) {
        scoped_free char *device = text_format("/sys/class/net/%s/device", interfaces.items[index]);
        if (files_exist(device))
            return PROBE_GOT_THROUGH;
    }
    return PROBE_WAS_STOPPED;
}

static enum probe_outcome print_environment(char **arguments)
{
    (void)arguments;
    struct error error;
    for (char **variable = environ; *variable; variable++) {
        if (!io_write(STDOUT_FILENO, *variable, strlen(*variable) + 1, &error))
            return PROBE_BROKE;
    }
    return PROBE_GOT_THROUGH;
}

enum probe_outcome probe_run(int count, char **arguments)
{
    static const struct {
        const char *name;
        int argument_count;
        enum probe_outcome (*run)(char **arguments);
    } probes[] = {
        {"read", 4, try_read},
        {"write", 1, try_write},
        {"create", 1, try_create},
        {"remove", 1, try_remove},
        {"connect", 2, try_connect},
        {"network-card", 0, find_network_card},
        {"environment", 0, print_environment},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(probes); index++) {
        if (count == probes[index].argument_count + 1 &&
            text_equal(arguments[0], probes[index].name))
            return probes[index].run(arguments + 1);
    }
    return PROBE_BROKE;
}
