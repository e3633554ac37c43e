#include "vmm/shared/protocol/link.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/socket.h>

enum {
    RECEIVE_SIZE = 96 << 10
};

void link_clear(struct link *link)
{
    wire_writer_clear(&link->inbox);
    wire_writer_clear(&link->outbox);
    link->parsed = 0;
}

/* A vsock peer's close or RST is an end of file or EPIPE. Only a transport reset gives these. */
static enum link_status status_of_errno(void)
{
    /* A guest that is short of memory must not lose its commands for it. */
    if (errno == EAGAIN || errno == EINTR || errno == ENOMEM)
        return LINK_OPEN;
    return errno == ENOTCONN || errno == ECONNRESET ? LINK_RESET : LINK_CLOSED;
}

enum link_status link_receive(struct link *link, int socket)
{
    if (link->parsed > 0)
        wire_consume(&link->inbox, link->parsed);
    link->parsed = 0;
    void *space = wire_extend(&link->inbox, RECEIVE_SIZE);
    ssize_t size = recv(socket, space, RECEIVE_SIZE, MSG_DONTWAIT);
    link->inbox.size -= RECEIVE_SIZE - MAX(size, 0);
    if (size < 0)
        return status_of_errno();
    return size == 0 ? LINK_CLOSED : LINK_OPEN;
}

enum frame_status link_next_frame(struct link *link, struct frame *frame)
{
    struct wire_reader rest =
        wire_reader_of(link->inbox.data + link->parsed, link->inbox.size - link->parsed);
    enum frame_status status = frame_parse(&rest, frame);
    link->parsed = link->inbox.size - rest.size;
    return status;
}

void link_put(struct link *link, uint32_t type, const struct wire_writer *payload)
{
    frame_put(&link->outbox, type, payload ? payload->data : NULL, payload ? payload->size : 0);
}

enum link_status link_flush(struct link *link, int socket)
{
    if (link->outbox.size == 0)
        return LINK_OPEN;
    ssize_t size = send(socket, link->outbox.data, link->outbox.size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size < 0)
        return status_of_errno();
    wire_consume(&link->outbox, size);
    return LINK_OPEN;
}
