#include "vmm/jail/broker.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/packet.h"
#include "vmm/base/path.h"
#include "vmm/base/unix_socket.h"
#include "vmm/shared/paths/host.h"

enum request {
    REQUEST_CONNECTION, /* a path. The answer has a descriptor, or none */
    REQUEST_CHANGE,     /* an fs_change, with a descriptor. The answer is an errno */
};

/* The grants are held open, since the user may move one while the guest runs. */
struct writable {
    int proc_fd;
    int *roots;
    size_t count;
};

static void open_writable(struct writable *writable, const struct jail_plan *plan)
{
    writable->proc_fd = open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (size_t index = 0; index < plan->grant_count; index++) {
        if (plan->grants[index].access == JAIL_WRITE)
            *array_append(writable->roots, writable->count) = jail_grant_open(&plan->grants[index]);
    }
}

static void close_writable(struct writable *writable)
{
    close_fd(&writable->proc_fd);
    for (size_t index = 0; index < writable->count; index++)
        close_fd(&writable->roots[index]);
    free_pointer(&writable->roots);
}

static bool find_path(const struct writable *writable, int fd, char path[static PATH_MAX])
{
    ssize_t length = readlinkat(writable->proc_fd, fs_host_link(fd).name, path, PATH_MAX);
    if (length <= 0 || length == PATH_MAX)
        return false;
    path[length] = '\0';
    return path[0] == '/';
}

/* The kernel says where the file is. Landlock lets no other file be moved or linked in there. */
static bool may_change(const struct writable *writable, int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return false;
    if (S_ISREG(status.st_mode) && status.st_nlink == 0)
        return true;
    char path[PATH_MAX], root[PATH_MAX];
    if (!find_path(writable, fd, path))
        return false;
    for (size_t index = 0; index < writable->count; index++) {
        if (find_path(writable, writable->roots[index], root) && path_is_within(path + 1, root + 1))
            return true;
    }
    return false;
}

static void answer_change(int channel, const struct writable *writable, struct packet *request)
{
    struct fs_change change;
    int result = -EPERM;
    if (writable->proc_fd >= 0 && fs_change_decode(&request->payload, &change) &&
        may_change(writable, request->descriptor))
        result = fs_change_make(writable->proc_fd, request->descriptor, &change);
    /* At once, since a program cannot be run while anyone has it open for writing. */
    close_fd(&request->descriptor);
    scoped_writer struct wire_writer answer = {0};
    wire_put_u32(&answer, -result);
    packet_send(channel, 0, &answer, -1);
}

static int connect_if_listed(const char *const *sockets, const char *path)
{
    struct error ignored;
    for (; sockets && *sockets; sockets++) {
        if (text_equal(*sockets, path))
            return unix_socket_connect(*sockets, SOCK_NONBLOCK, &ignored);
    }
    return -1;
}

static void answer_connection(int channel, const char *const *sockets, struct packet *request)
{
    scoped_fd int stream = connect_if_listed(sockets, wire_get_text(&request->payload));
    /* A descriptor is refused when too many are in flight; the caller still needs an answer. */
    if (!packet_send(channel, 0, NULL, stream))
        packet_send(channel, 0, NULL, -1);
}

void jail_broker_serve(int channel, const struct jail_plan *plan, bool changes_files)
{
    scoped(close_writable) struct writable writable = {.proc_fd = -1};
    if (changes_files)
        open_writable(&writable, plan);
    scoped_packet(request);
    while (packet_receive(channel, &request)) {
        if (request.type == REQUEST_CHANGE)
            answer_change(channel, &writable, &request);
        else
            answer_connection(channel, plan->sockets, &request);
    }
}

int jail_broker_connect(int channel, const char *path)
{
    scoped_writer struct wire_writer request = {0};
    scoped_packet(answer);
    wire_put_text(&request, path);
    return packet_send(channel, REQUEST_CONNECTION, &request, -1) &&
                   packet_receive(channel, &answer)
               ? take_fd(&answer.descriptor)
               : -1;
}

int jail_broker_change(int channel, int fd, const struct fs_change *change)
{
    scoped_writer struct wire_writer request = {0};
    scoped_packet(answer);
    fs_change_encode(change, &request);
    return packet_send(channel, REQUEST_CHANGE, &request, fd) && packet_receive(channel, &answer)
               ? -(int)wire_get_u32(&answer.payload)
               : -EIO;
}
