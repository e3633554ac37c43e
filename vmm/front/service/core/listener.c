#include "vmm/front/service/core/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/host/cordon.h"

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

static union socket_address address_of(int listener)
{
    union socket_address address = {.ipv6 = {0}};
    getsockname(listener, &address.any, &(socklen_t){sizeof address});
    return address;
}

static int listen_at(const struct addrinfo *address)
{
    static const int on = 1;
    scoped_fd int listener =
        socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* Connections inherit the keep-alive, which finds a peer that vanished in a silent stream. */
    bool listening = listener >= 0 &&
                     setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
                     setsockopt(listener, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on) == 0 &&
                     setsockopt(listener, SOL_TCP, TCP_KEEPIDLE, &(int){60}, sizeof on) == 0 &&
                     setsockopt(listener, SOL_TCP, TCP_KEEPINTVL, &(int){10}, sizeof on) == 0 &&
                     bind(listener, address->ai_addr, address->ai_addrlen) == 0 &&
                     listen(listener, SOMAXCONN) == 0;
    return listening ? take_fd(&listener) : -1;
}

int listener_open(const char *address, char **bound, struct error *error)
{
    uint16_t port;
    scoped_free char *host = configuration_split_address(address, &port, error);
    if (!host)
        return -1;
    scoped_free char *service = text_format("%u", port);
    struct addrinfo *found;
    int problem =
        getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (problem) {
        error_set(error, "cannot listen on %s: %s; give an address of this machine", address,
                  gai_strerror(problem));
        return -1;
    }
    int listener = listen_at(found);
    if (listener < 0) {
        error_set_errno(error, "cannot listen on %s", address);
        error_append(error, "; choose another with --listen");
    } else {
        bool brackets = strchr(host, ':');
        /* The port is at the same place in both families. */
        *bound = text_format("%s%s%s:%u", brackets ? "[" : "", host, brackets ? "]" : "",
                             ntohs(address_of(listener).ipv4.sin_port));
    }
    freeaddrinfo(found);
    return listener;
}

bool listener_is_loopback(int listener)
{
    const union socket_address address = address_of(listener);
    return address.any.sa_family == AF_INET6
               ? IN6_IS_ADDR_LOOPBACK(&address.ipv6.sin6_addr)
               : ntohl(address.ipv4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}
