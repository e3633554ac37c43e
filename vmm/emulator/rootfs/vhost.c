/* QEMU's docs/interop/vhost-user.rst is the specification. */
#include "vmm/emulator/rootfs/vhost.h"

#include <linux/virtio_config.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

enum {
    GET_FEATURES = 1,
    SET_FEATURES = 2,
    SET_OWNER = 3,
    SET_MEMORY_TABLE = 5,
    SET_RING_SIZE = 8,
    SET_RING_ADDRESSES = 9,
    SET_RING_BASE = 10,
    GET_RING_BASE = 11,
    SET_RING_KICK = 12,
    SET_RING_CALL = 13,
    SET_RING_ERROR = 14,
    GET_PROTOCOL_FEATURES = 15,
    SET_PROTOCOL_FEATURES = 16,
    SET_RING_ENABLE = 18,
};

enum {
    REPLY_FLAGS = 1 | 1 << 2,        /* the version, and "this is a reply" */
    HAS_PROTOCOL_FEATURES = 1 << 30, /* there are none, but QEMU needs to ask */
    MOST_REGIONS = 8,
    QUEUE_COUNT = 2,
};

struct message {
    struct {
        uint32_t type, flags, size;
    } header;
    union {
        uint64_t features;
        struct {
            uint32_t index, number;
            uint64_t descriptors, used, available, log;
        } ring;
        struct {
            uint32_t count, padding;
            struct {
                uint64_t guest_address, size, qemu_address, offset;
            } regions[MOST_REGIONS];
        } table;
    } body;
    int fd; /* the first that came with it, or -1 */
};

struct ring {
    struct virtqueue queue;
    int kick, call;
};

struct device {
    int socket;
    uint64_t features;
    struct guest_memory memory;
    uint64_t qemu_base; /* where QEMU has mapped that memory */
    struct ring rings[QUEUE_COUNT];
};

static bool receive(int socket, struct message *message, struct error *error)
{
    _Alignas(struct cmsghdr) char space[CMSG_SPACE(MOST_REGIONS * sizeof(int))];
    struct msghdr packet = {
        .msg_iov = &(struct iovec){&message->header, sizeof message->header},
        .msg_iovlen = 1,
        .msg_control = space,
        .msg_controllen = sizeof space,
    };
    if (recvmsg(socket, &packet, MSG_WAITALL) != sizeof message->header)
        return refusal(error, EPIPE, "QEMU has gone");
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&packet);
    for (size_t at = 0; rights && CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
        scoped_fd int fd = -1;
        memcpy(&fd, CMSG_DATA(rights) + at, sizeof fd);
        if (at == 0)
            message->fd = take_fd(&fd);
    }
    if (message->header.size > sizeof message->body)
        return failure(error, "QEMU's message %u is too long", message->header.type);
    return io_read(socket, &message->body, message->header.size, error);
}

static bool send_reply(int socket, struct message *message, struct error *error)
{
    message->header.flags = REPLY_FLAGS;
    message->header.size = sizeof(uint64_t);
    return io_write(socket, &message->header, sizeof message->header, error) &&
           io_write(socket, &message->body, message->header.size, error);
}

/* The regions are pieces of one file, in order, with a gap in their addresses for the devices. */
static bool map_memory(struct device *device, const struct message *message, struct error *error)
{
    struct stat file;
    uint32_t count = message->body.table.count;
    if (count == 0 || count > MOST_REGIONS || fstat(message->fd, &file) < 0)
        return failure(error, "QEMU has shared no memory");
    const __auto_type first = message->body.table.regions[0];
    const __auto_type last = message->body.table.regions[count - 1];
    const uint64_t base = first.guest_address - first.offset;
    const uint64_t low_limit = last.guest_address - last.offset == base ? UINT64_MAX : last.offset;
    device->qemu_base = first.qemu_address - first.offset;
    if (!guest_memory_create(&device->memory, file.st_size, base, low_limit, last.guest_address,
                             error))
        return false;
    return mmap(device->memory.host, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                message->fd, 0) != MAP_FAILED ||
           failure_errno(error, "cannot map the emulated host's memory");
}

static uint64_t guest_address(const struct device *device, uint64_t qemu_address)
{
    const uint64_t offset = qemu_address - device->qemu_base;
    const struct guest_region *region =
        &device->memory.regions[offset >= device->memory.regions[1].offset];
    return region->address + offset - region->offset;
}

static bool configure_ring(struct device *device, struct message *message, struct error *error)
{
    /* Messages with a descriptor keep flags above the index. */
    const uint8_t index = message->body.ring.index;
    if (index >= QUEUE_COUNT)
        return failure(error, "QEMU has named a queue that does not exist");
    struct ring *ring = &device->rings[index];
    struct virtqueue *queue = &ring->queue;
    switch (message->header.type) {
    case SET_RING_SIZE:
        queue->size = message->body.ring.number;
        return true;
    case SET_RING_ADDRESSES:
        queue->descriptor_address = guest_address(device, message->body.ring.descriptors);
        queue->available_address = guest_address(device, message->body.ring.available);
        queue->used_address = guest_address(device, message->body.ring.used);
        return true;
    case SET_RING_BASE:
        queue->next_available = queue->next_used = queue->announced_used =
            message->body.ring.number;
        return true;
    case GET_RING_BASE:
        queue->ready = false;
        close_fd(&ring->kick);
        message->body.ring.number = queue->next_available;
        return send_reply(device->socket, message, error);
    case SET_RING_KICK:
        close_fd(&ring->kick);
        ring->kick = take_fd(&message->fd);
        return virtqueue_enable(queue, &device->memory, VIRTQUEUE_PART_LIMIT, device->features) ||
               failure(error, "%s", queue->corruption);
    case SET_RING_CALL:
        close_fd(&ring->call);
        ring->call = take_fd(&message->fd);
        return true;
    default:
        return failure(error, "QEMU's message %u is unknown", message->header.type);
    }
}

static bool obey(struct device *device, struct message *message, struct error *error)
{
    switch (message->header.type) {
    case GET_FEATURES:
        message->body.features = 1ULL << VIRTIO_F_VERSION_1 | 1 << VIRTIO_RING_F_INDIRECT_DESC |
                                 1 << VIRTIO_RING_F_EVENT_IDX | HAS_PROTOCOL_FEATURES;
        return send_reply(device->socket, message, error);
    case GET_PROTOCOL_FEATURES:
        message->body.features = 0;
        return send_reply(device->socket, message, error);
    case SET_FEATURES:
        device->features = message->body.features;
        return true;
    case SET_OWNER:
    case SET_PROTOCOL_FEATURES:
    case SET_RING_ERROR:
    case SET_RING_ENABLE:
        return true;
    case SET_MEMORY_TABLE:
        /* No memory is ever plugged in, so a later table has nothing new. */
        return device->memory.host || map_memory(device, message, error);
    default:
        return configure_ring(device, message, error);
    }
}

static bool take_message(struct device *device, struct error *error)
{
    struct message message = {.fd = -1};
    bool obeyed = receive(device->socket, &message, error) && obey(device, &message, error);
    close_fd(&message.fd);
    return obeyed;
}

static bool serve_ring(struct ring *ring, struct passthrough *server, struct error *error)
{
    static struct virtqueue_chain chain;
    eventfd_read(ring->kick, &(eventfd_t){0});
    while (virtqueue_pop(&ring->queue, &chain)) {
        virtqueue_push(&ring->queue, chain.head, passthrough_serve(server, &chain));
        if (virtqueue_wants_interrupt(&ring->queue))
            eventfd_write(ring->call, 1);
    }
    return !ring->queue.corruption || failure(error, "%s", ring->queue.corruption);
}

static bool serve_next(struct device *device, struct passthrough *server, struct error *error)
{
    struct pollfd watched[] = {
        {.fd = device->rings[0].kick, .events = POLLIN},
        {.fd = device->rings[1].kick, .events = POLLIN},
        {.fd = device->socket, .events = POLLIN},
    };
    if (TEMP_FAILURE_RETRY(poll(watched, ARRAY_LENGTH(watched), -1)) < 0)
        return failure_errno(error, "cannot wait for QEMU");
    /* QEMU does not wait for us to obey, so whatever it said before a kick must come first. */
    if (watched[QUEUE_COUNT].revents)
        return take_message(device, error);
    for (size_t index = 0; index < QUEUE_COUNT; index++) {
        if (watched[index].revents && !serve_ring(&device->rings[index], server, error))
            return false;
    }
    return true;
}

bool vhost_serve(int socket, struct passthrough *server, struct error *error)
{
    struct device device = {.socket = socket,
                            .rings = {{.kick = -1, .call = -1}, {.kick = -1, .call = -1}}};
    while (serve_next(&device, server, error))
        continue;
    return error->code == EPIPE;
}
