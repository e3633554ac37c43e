#include "guest-init/relay.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "vmm/base/cleanup.h"

struct direction {
    int from;
    int to;
    bool ended;
    size_t size;
    size_t sent;
    char buffer[64 << 10];
};

static int connect_to(const struct sockaddr *address, socklen_t size)
{
    scoped_fd int service = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (service < 0 || connect(service, address, size) < 0)
        return -1;
    /* The real sender has already decided how to batch its writes. */
    int enabled = 1;
    setsockopt(service, IPPROTO_TCP, TCP_NODELAY, &enabled, sizeof enabled);
    return take_fd(&service);
}

int relay_connect(uint16_t port, struct error *error)
{
    struct sockaddr_in version4 = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr_in6 version6 = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    int service = connect_to((struct sockaddr *)&version4, sizeof version4);
    if (service < 0)
        service = connect_to((struct sockaddr *)&version6, sizeof version6);
    if (service < 0) {
        error_set_errno(error, "cannot connect to port %u in the sandbox", port);
        error_append(error, "; start a server on its loopback address");
    }
    return service;
}

static struct pollfd next_wait(const struct direction *direction)
{
    if (direction->ended)
        return (struct pollfd){.fd = -1};
    if (direction->sent < direction->size)
        return (struct pollfd){.fd = direction->to, .events = POLLOUT};
    return (struct pollfd){.fd = direction->from, .events = POLLIN};
}

/* False if the source has failed, which ends the relay. */
static bool advance(struct direction *direction)
{
    if (direction->sent == direction->size) {
        ssize_t size =
            recv(direction->from, direction->buffer, sizeof direction->buffer, MSG_DONTWAIT);
        if (size < 0)
            return errno == EAGAIN;
        direction->size = size;
        direction->sent = 0;
        if (size == 0) {
            shutdown(direction->to, SHUT_WR);
            direction->ended = true;
            return true;
        }
    }
    ssize_t size = send(direction->to, direction->buffer + direction->sent,
                        direction->size - direction->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
    direction->sent += MAX(size, 0);
    /* A peer that takes no more may still have an answer on its way. */
    direction->ended = size < 0 && errno != EAGAIN && errno != ENOMEM;
    return true;
}

void relay_run(int host, int service)
{
    struct direction directions[] = {{.from = host, .to = service}, {.from = service, .to = host}};
    while (!directions[0].ended || !directions[1].ended) {
        struct pollfd watched[] = {next_wait(&directions[0]), next_wait(&directions[1])};
        if (TEMP_FAILURE_RETRY(poll(watched, ARRAY_LENGTH(watched), -1)) < 0)
            return;
        for (size_t index = 0; index < ARRAY_LENGTH(watched); index++) {
            if (watched[index].revents && !advance(&directions[index]))
                return;
        }
    }
}
