#include "vmm/host/commands/loopback.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include "vmm/base/cleanup.h"

struct answer {
    struct nlmsghdr header;
    union {
        struct inet_diag_msg socket;
        struct nlmsgerr refusal;
    };
};

/* Sets errno on failure. An IPv6 socket that is connected to a mapped address is found too. */
static bool look_up(const struct sockaddr_in *source, const struct sockaddr_in *destination,
                    struct answer *answer)
{
    const struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {
        {.nlmsg_len = sizeof question,
         .nlmsg_type = SOCK_DIAG_BY_FAMILY,
         .nlmsg_flags = NLM_F_REQUEST},
        {.sdiag_family = AF_INET,
         .sdiag_protocol = IPPROTO_TCP,
         .id = {.idiag_sport = source->sin_port,
                .idiag_dport = destination->sin_port,
                .idiag_src = {source->sin_addr.s_addr},
                .idiag_dst = {destination->sin_addr.s_addr},
                .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}},
    };
    scoped_fd int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (kernel < 0 || send(kernel, &question, sizeof question, 0) < 0 ||
        recv(kernel, answer, sizeof *answer, MSG_DONTWAIT) < 0)
        return false;
    if (answer->header.nlmsg_type == SOCK_DIAG_BY_FAMILY)
        return true;
    errno = answer->header.nlmsg_type == NLMSG_ERROR ? -answer->refusal.error : EPROTO;
    return false;
}

/*
 * A socket that nobody holds is reported as root's. And where the connection has gone, the kernel
 * answers with whatever listens on its port.
 */
static bool is_held(const struct inet_diag_msg *socket)
{
    return socket->idiag_inode != 0 && socket->idiag_state != TCP_LISTEN;
}

bool loopback_find_peer(int connection, uid_t *user, struct error *error)
{
    struct sockaddr_in ours = {0}, theirs = {0};
    struct answer answer = {0};
    if (getsockname(connection, (struct sockaddr *)&ours, &(socklen_t){sizeof ours}) < 0)
        return failure_errno(error, "cannot examine the connection");
    if (getpeername(connection, (struct sockaddr *)&theirs, &(socklen_t){sizeof theirs}) == 0) {
        bool found = look_up(&theirs, &ours, &answer);
        if (found && is_held(&answer.socket)) {
            *user = answer.socket.idiag_uid;
            return true;
        }
        /* A kernel that cannot tell says ENOENT too, but then of our own end as well. */
        if (!found && (errno != ENOENT || !look_up(&ours, &theirs, &answer))) {
            error_set_errno(error, "cannot tell which user connected");
            error_append(error, "; the kernel needs CONFIG_INET_DIAG");
            error->code = EOPNOTSUPP;
            return false;
        }
    }
    errno = ENOENT;
    return failure_errno(error, "the client has gone");
}
