#include "guest-init/network/relay.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "vmm/base/cleanup.h"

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
