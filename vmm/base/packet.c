#include "vmm/base/packet.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

/* Without its padding, the control message has room for no second descriptor. */
static struct msghdr describe(struct iovec *part, union control *control)
{
    return (struct msghdr){
        .msg_iov = part,
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = CMSG_LEN(sizeof(int)),
    };
}

void packet_clear(struct packet *packet)
{
    close_fd(&packet->descriptor);
    wire_writer_clear(&packet->buffer);
}

bool packet_send(int link, uint8_t type, const struct wire_writer *payload, int descriptor)
{
    scoped_writer struct wire_writer bytes = {0};
    wire_put_u8(&bytes, type);
    if (payload && payload->size > 0)
        wire_put_raw(&bytes, payload->data, payload->size);
    if (descriptor < 0)
        return TEMP_FAILURE_RETRY(send(link, bytes.data, bytes.size, MSG_NOSIGNAL)) > 0;
    union control control = {.bytes = {0}};
    control.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
    struct iovec part = {bytes.data, bytes.size};
    const struct msghdr message = describe(&part, &control);
    return TEMP_FAILURE_RETRY(sendmsg(link, &message, MSG_NOSIGNAL)) > 0;
}

bool packet_receive(int link, struct packet *packet)
{
    packet_clear(packet);
    ssize_t size = TEMP_FAILURE_RETRY(recv(link, NULL, 0, MSG_PEEK | MSG_TRUNC));
    if (size <= 0 || size > PACKET_LIMIT)
        return false;
    union control control = {.bytes = {0}};
    struct iovec part = {wire_extend(&packet->buffer, size), size};
    struct msghdr message = describe(&part, &control);
    if (TEMP_FAILURE_RETRY(recvmsg(link, &message, MSG_CMSG_CLOEXEC)) != size)
        return false;
    if (CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(&packet->descriptor, CMSG_DATA(&control.header), sizeof(int));
    packet->payload = wire_reader_of(part.iov_base, size);
    packet->type = wire_get_u8(&packet->payload);
    return true;
}
