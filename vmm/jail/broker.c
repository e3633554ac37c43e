#include "vmm/jail/broker.h"

#include <sys/socket.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/packet.h"
#include "vmm/base/unix_socket.h"

static int connect_if_listed(const char *const *sockets, const char *path)
{
    struct error ignored;
    for (; sockets && *sockets; sockets++) {
        if (text_equal(*sockets, path))
            return unix_socket_connect(*sockets, SOCK_NONBLOCK, &ignored);
    }
    return -1;
}

void jail_broker_serve(int channel, const char *const *sockets)
{
    scoped_packet(request);
    while (packet_receive(channel, &request)) {
        scoped_fd int stream = connect_if_listed(sockets, wire_get_text(&request.payload));
        /* A descriptor is refused when too many are in flight; the caller still needs an answer. */
        if (!packet_send(channel, 0, NULL, stream))
            packet_send(channel, 0, NULL, -1);
    }
}

int jail_broker_request(int channel, const char *path)
{
    scoped_writer struct wire_writer request = {0};
    scoped_packet(answer);
    wire_put_text(&request, path);
    return packet_send(channel, 0, &request, -1) && packet_receive(channel, &answer)
               ? take_fd(&answer.descriptor)
               : -1;
}
