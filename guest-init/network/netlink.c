#include "guest-init/network/netlink.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/netlink.h>
#include <string.h>
#include <sys/socket.h>

#include "vmm/base/cleanup.h"

void netlink_clear(struct netlink *netlink)
{
    wire_writer_clear(&netlink->bytes);
}

static void append(struct netlink *netlink, const void *bytes, size_t size)
{
    void *space = wire_extend(&netlink->bytes, NLMSG_ALIGN(size));
    memset(space, 0, NLMSG_ALIGN(size));
    memcpy(space, bytes, size);
    uint32_t length = netlink->bytes.size - netlink->message;
    memcpy(netlink->bytes.data + netlink->message, &length, sizeof length);
}

void netlink_begin(struct netlink *netlink, uint16_t type, uint16_t flags, const void *header,
                   size_t size)
{
    const struct nlmsghdr start = {.nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | flags};
    netlink->message = netlink->bytes.size;
    netlink->answers_asked += (flags & NLM_F_ACK) != 0;
    append(netlink, &start, sizeof start);
    append(netlink, header, size);
}

void netlink_put(struct netlink *netlink, uint16_t type, const void *value, size_t size)
{
    const struct nlattr start = {.nla_len = sizeof start + size, .nla_type = type};
    append(netlink, &start, sizeof start);
    append(netlink, value, size);
}

void netlink_put_text(struct netlink *netlink, uint16_t type, const char *text)
{
    netlink_put(netlink, type, text, strlen(text) + 1);
}

void netlink_put_big_endian(struct netlink *netlink, uint16_t type, uint32_t value)
{
    netlink_put(netlink, type, &(uint32_t){htonl(value)}, sizeof value);
}

size_t netlink_nest(struct netlink *netlink, uint16_t type)
{
    size_t nest = netlink->bytes.size;
    netlink_put(netlink, type | NLA_F_NESTED, "", 0);
    return nest;
}

void netlink_end_nest(struct netlink *netlink, size_t nest)
{
    uint16_t length = netlink->bytes.size - nest;
    memcpy(netlink->bytes.data + nest, &length, sizeof length);
}

bool netlink_send(const struct netlink *netlink, int protocol, struct error *error)
{
    scoped_fd int kernel = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol);
    if (kernel < 0 || send(kernel, netlink->bytes.data, netlink->bytes.size, 0) < 0)
        return failure_errno(error, "cannot use netlink");
    /* The kernel does the work within send, so the answers are already queued. */
    for (unsigned index = 0; index < netlink->answers_asked; index++) {
        struct {
            struct nlmsghdr header;
            struct nlmsgerr result;
        } answer;
        if (recv(kernel, &answer, sizeof answer, 0) < 0)
            return failure_errno(error, "the kernel did not answer");
        errno = -answer.result.error;
        if (errno != 0)
            return failure_errno(error, "the kernel refused");
    }
    return true;
}
