#include "vmm/jail/broker.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/text.h"
#include "vmm/base/unix_socket.h"

struct answer {
    char byte;
    struct iovec part;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static struct msghdr answer_message(struct answer *answer)
{
    answer->part = (struct iovec){&answer->byte, sizeof answer->byte};
    return (struct msghdr){
        .msg_iov = &answer->part,
        .msg_iovlen = 1,
        .msg_control = answer->control,
        .msg_controllen = sizeof answer->control,
    };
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

static void send_answer(int channel, int stream)
{
    struct answer answer = {0};
    struct msghdr message = answer_message(&answer);
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof stream), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &stream, sizeof stream);
    if (stream < 0)
        message.msg_controllen = 0;
    /* A descriptor can be refused, when too many are in flight; the caller still awaits a byte. */
    if (sendmsg(channel, &message, MSG_NOSIGNAL) < 0)
        send(channel, "", 1, MSG_NOSIGNAL);
}

void jail_broker_serve(int channel, const char *const *sockets)
{
    for (;;) {
        char path[256] = "";
        if (TEMP_FAILURE_RETRY(recv(channel, path, sizeof path - 1, 0)) <= 0)
            return;
        scoped_fd int stream = connect_if_listed(sockets, path);
        send_answer(channel, stream);
    }
}

int jail_broker_request(int channel, const char *path)
{
    struct answer answer = {0};
    struct msghdr message = answer_message(&answer);
    if (TEMP_FAILURE_RETRY(send(channel, path, strlen(path) + 1, MSG_NOSIGNAL)) < 0 ||
        TEMP_FAILURE_RETRY(recvmsg(channel, &message, MSG_CMSG_CLOEXEC)) <= 0)
        return -1;
    int stream = -1;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header)
        memcpy(&stream, CMSG_DATA(header), sizeof stream);
    return stream;
}
