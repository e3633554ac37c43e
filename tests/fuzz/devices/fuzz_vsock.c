/*
 * virtio-vsock, with the input playing both the guest's driver and the host's programs.
 *
 * Each direction of each stream carries a known pattern. No byte may arrive out of place or beyond
 * the guest's credit, and a stream that neither end has disturbed must deliver everything.
 *
 * Covers: devices/vsock
 */
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "devices/vsock/stream.h"
#include "devices/vsock/vsock.h"
#include "tests/fuzz/devices/exchange.h"
#include "tests/fuzz/script.h"
#include "vmm/base/io.h"
#include "vmm/base/unix_socket.h"

enum {
    TO_GUEST,
    FROM_GUEST,
    EVENTS
};

enum {
    READY_PORT = 1,
    OPEN_PORT = 2,
    FIRST_GUEST_PORT = 100,
    LINK_COUNT = 4,
    BUFFER_LIMIT = DRIVER_QUEUE_SIZE / EXCHANGE_PARTS,
    PIECE_LIMIT = 96 << 10,
    /* In all, so that the driver's memory goes round slowly and inputs stay quick. */
    TRAFFIC_LIMIT = 2 << 20,
    HEADER_SIZE = sizeof(struct virtio_vsock_hdr),
};

/* Each is followed by a link, and then by these. */
enum operation {
    GUEST_SENDS,   /* operation, size of the data or else flags, division */
    GUEST_GRANTS,  /* window, bytes still held; told with the next packet */
    GUEST_GARBLES, /* place in the header, bits to flip */
    GUEST_FLOODS,  /* number of requests */
    GUEST_OFFERS,  /* room, division */
    GUEST_OFFERS_EVENT,
    GUEST_IS_READY,
    GUEST_RESETS,
    HOST_CONNECTS, /* bytes of the port to send at once */
    HOST_WRITES,   /* size */
    HOST_READS,    /* size */
    HOST_SHUTS,    /* as for shutdown; 3 closes */
    MIGRATE,
    OPERATION_COUNT,
};

struct link {
    int socket; /* the host's end */
    uint32_t host_port, guest_port;
    size_t port_bytes_owed;
    bool known;       /* to the guest */
    bool established; /* as far as the guest can tell */
    bool disturbed;   /* an end has closed it, or broken the protocol */
    uint32_t window, held;
    uint32_t told_window, told_consumed;
    uint32_t guest_sent, host_received;
    uint32_t host_sent, guest_received;
};

struct rig {
    struct driver *driver;
    int listener;
    struct link links[LINK_COUNT];
    struct link *connecting; /* whose packet is in hand */
    size_t flood_size;
    struct exchange buffers[BUFFER_LIMIT];
    size_t buffers_offered, buffers_taken;
    size_t traffic;
};

static void renew(struct link *link, int socket, uint32_t host_port)
{
    close_fd(&link->socket);
    *link = (struct link){.socket = socket,
                          .host_port = host_port,
                          .guest_port = link->guest_port,
                          .window = link->window,
                          .told_window = link->window};
}

static int connect_for_guest(void *context, struct loop *loop, uint32_t port)
{
    (void)loop;
    struct rig *rig = context;
    int ends[2];
    if (port != OPEN_PORT)
        return -1;
    fuzz_require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){8192}, sizeof(int));
    if (rig->connecting) {
        renew(rig->connecting, ends[0], port);
        rig->connecting->known = true;
    } else {
        rig->flood_size++;
        close(ends[0]);
    }
    return ends[1];
}

static void plug(struct rig *rig)
{
    const struct vsock_config config = {rig->listener, READY_PORT, connect_for_guest, rig};
    struct error error;
    fuzz_succeeds(rig->driver->device = vsock_create(&rig->driver->wiring, &config, &error));
}

static void check_data(struct link *link, const uint8_t *data, uint32_t size)
{
    uint32_t in_flight = link->guest_received - link->told_consumed;
    fuzz_require(size > 0 && (uint64_t)in_flight + size <= link->told_window);
    fuzz_require(size <= link->host_sent - link->guest_received);
    fuzz_require(memcmp(data, exchange_pattern(link->guest_port + link->guest_received), size) ==
                 0);
    link->guest_received += size;
}

static void receive(struct rig *rig, const struct wire_writer *packet, uint32_t size)
{
    struct virtio_vsock_hdr header;
    fuzz_require(size >= HEADER_SIZE && size <= packet->size);
    memcpy(&header, packet->data, HEADER_SIZE);
    fuzz_require(header.src_cid == VSOCK_HOST_CID && header.dst_cid == VSOCK_GUEST_CID);
    fuzz_require(header.len == size - HEADER_SIZE);
    if (header.dst_port - FIRST_GUEST_PORT >= LINK_COUNT || header.type != VIRTIO_VSOCK_TYPE_STREAM)
        return;
    struct link *link = &rig->links[header.dst_port - FIRST_GUEST_PORT];
    if (header.op == VIRTIO_VSOCK_OP_REQUEST) {
        link->host_port = header.src_port;
        link->known = true;
    }
    if (header.src_port != link->host_port)
        return;
    if (header.op == VIRTIO_VSOCK_OP_RESPONSE)
        link->established = true;
    else if (header.op == VIRTIO_VSOCK_OP_RW)
        check_data(link, packet->data + HEADER_SIZE, header.len);
    else if (header.op == VIRTIO_VSOCK_OP_RST || header.op == VIRTIO_VSOCK_OP_SHUTDOWN)
        fuzz_require(link->disturbed || !link->established);
}

static void run(struct rig *rig)
{
    driver_run(rig->driver);
    for (struct vring_used_elem used; driver_take(rig->driver, TO_GUEST, &used);) {
        const struct exchange *buffer = &rig->buffers[rig->buffers_taken++ % BUFFER_LIMIT];
        scoped_writer struct wire_writer packet = {0};
        fuzz_require(rig->buffers_taken <= rig->buffers_offered && used.id == buffer->head);
        exchange_gather(buffer, &packet);
        receive(rig, &packet, used.len);
    }
}

static struct virtio_vsock_hdr header_for(uint32_t host_port, uint32_t guest_port,
                                          uint16_t operation)
{
    return (struct virtio_vsock_hdr){.src_cid = VSOCK_GUEST_CID,
                                     .dst_cid = VSOCK_HOST_CID,
                                     .src_port = guest_port,
                                     .dst_port = host_port,
                                     .type = VIRTIO_VSOCK_TYPE_STREAM,
                                     .op = operation};
}

static void transmit(struct rig *rig, struct virtio_vsock_hdr header, const void *data, size_t size,
                     uint16_t division)
{
    scoped_writer struct wire_writer packet = {0};
    struct exchange exchange;
    struct vring_used_elem used;
    if (rig->driver->faults > 0)
        return;
    wire_put_raw(&packet, &header, HEADER_SIZE);
    wire_put_raw(&packet, data, size);
    rig->traffic += packet.size;
    exchange_offer(&exchange, rig->driver, FROM_GUEST, &packet, 0, division);
    run(rig);
    fuzz_require(driver_take(rig->driver, FROM_GUEST, &used) && used.len == 0);
}

/* Whether a sound driver might send this. */
static bool is_orderly(const struct link *link, const struct virtio_vsock_hdr *header)
{
    if (!link->established)
        return header->op == VIRTIO_VSOCK_OP_RESPONSE && link->host_port != OPEN_PORT;
    if (header->op == VIRTIO_VSOCK_OP_RW)
        return link->guest_sent - link->host_received + header->len <= STREAM_WINDOW;
    return header->op == VIRTIO_VSOCK_OP_CREDIT_UPDATE ||
           header->op == VIRTIO_VSOCK_OP_CREDIT_REQUEST;
}

static void guest_sends(struct rig *rig, struct link *link, uint16_t operation, uint32_t argument,
                        uint16_t division)
{
    struct virtio_vsock_hdr header = header_for(link->host_port, link->guest_port, operation);
    const uint8_t *data = exchange_pattern(link->guest_port + link->guest_sent);
    header.flags = argument;
    header.len = operation == VIRTIO_VSOCK_OP_RW ? argument % PIECE_LIMIT : 0;
    header.buf_alloc = link->told_window = link->window;
    header.fwd_cnt = link->told_consumed = link->guest_received - link->held;
    if (link->known) {
        link->disturbed |= !is_orderly(link, &header);
        link->established |= operation == VIRTIO_VSOCK_OP_RESPONSE;
        link->guest_sent += header.len;
    }
    rig->connecting = link;
    transmit(rig, header, data, header.len, division);
    rig->connecting = NULL;
}

/* Data that is addressed to no stream, or is shorter than it claims. None of it may arrive. */
static void guest_garbles(struct rig *rig, const struct link *link, struct wire_reader *script)
{
    struct virtio_vsock_hdr header =
        header_for(link->host_port, link->guest_port, VIRTIO_VSOCK_OP_RW);
    ((uint8_t *)&header)[script_below(script, offsetof(struct virtio_vsock_hdr, op))] ^=
        0x80 | script_next(script);
    header.len++;
    transmit(rig, header, "?", 1, 0);
}

/* Their streams stay, since the guest never closes them and has no room for their packets. */
static void guest_floods(struct rig *rig, size_t count)
{
    rig->flood_size = 0;
    size_t taken_before = rig->buffers_taken;
    for (size_t index = 0; index < count; index++) {
        uint32_t port = (UINT32_C(1) << 31) + rig->traffic;
        transmit(rig, header_for(OPEN_PORT, port, VIRTIO_VSOCK_OP_REQUEST), "", 0, 0);
    }
    fuzz_require(rig->flood_size <= VSOCK_GUEST_STREAM_LIMIT + rig->buffers_taken - taken_before);
    rig->traffic += count * GUEST_PAGE_SIZE; /* they are slow */
}

static void guest_offers(struct rig *rig, uint32_t room, uint16_t division)
{
    if (rig->buffers_offered - rig->buffers_taken == BUFFER_LIMIT)
        return;
    rig->traffic += room;
    exchange_offer(&rig->buffers[rig->buffers_offered++ % BUFFER_LIMIT], rig->driver, TO_GUEST,
                   &(struct wire_writer){0}, room, division);
}

static void guest_offers_event(struct rig *rig)
{
    struct buffer buffer = driver_writable(rig->driver, sizeof(struct virtio_vsock_event));
    if (rig->driver->queues[EVENTS].ring.avail->idx < DRIVER_QUEUE_SIZE)
        driver_offer(rig->driver, EVENTS, &buffer, 1);
}

static void host_writes(struct link *link, size_t size)
{
    const uint8_t *port_end = (const uint8_t *)(&link->guest_port + 1);
    if (link->port_bytes_owed > 0)
        (void)!write(link->socket, port_end - link->port_bytes_owed, link->port_bytes_owed);
    link->port_bytes_owed = 0;
    ssize_t sent = write(link->socket, exchange_pattern(link->guest_port + link->host_sent), size);
    link->host_sent += MAX(sent, 0);
}

static void host_connects(struct link *link, size_t port_bytes)
{
    struct error error;
    if (link->socket >= 0 || link->disturbed)
        return;
    int socket = unix_socket_connect("listener", SOCK_NONBLOCK, &error);
    fuzz_succeeds(socket >= 0 && io_write(socket, &link->guest_port, port_bytes, &error));
    renew(link, socket, 0);
    link->port_bytes_owed = sizeof link->guest_port - port_bytes;
}

static void host_reads(struct link *link, size_t limit)
{
    static uint8_t data[PIECE_LIMIT];
    ssize_t size = read(link->socket, data, limit);
    if (size <= 0)
        return;
    fuzz_require(size <= link->guest_sent - link->host_received);
    fuzz_require(memcmp(data, exchange_pattern(link->guest_port + link->host_received), size) == 0);
    link->host_received += size;
}

static void host_shuts(struct link *link, int how)
{
    link->disturbed |= link->socket >= 0;
    if (how > SHUT_RDWR)
        close_fd(&link->socket);
    else
        shutdown(link->socket, how);
}

static void disturb_all(struct rig *rig)
{
    for (size_t index = 0; index < LINK_COUNT; index++)
        rig->links[index].disturbed |= rig->links[index].socket >= 0;
}

static void guest_resets(struct rig *rig)
{
    disturb_all(rig);
    rig->buffers_taken = rig->buffers_offered;
    rig->driver->faults = 0;
    driver_start(rig->driver, FEATURE(VIRTIO_RING_F_EVENT_IDX));
}

static void migrate(struct rig *rig)
{
    scoped_writer struct wire_writer state = {0};
    struct error error;
    disturb_all(rig);
    driver_unplug(rig->driver, &state);
    plug(rig);
    fuzz_succeeds(driver_restore(rig->driver, state.data, state.size, &error));
}

static void perform(struct rig *rig, struct wire_reader *script)
{
    enum operation operation = script_below(script, OPERATION_COUNT);
    struct link *link = &rig->links[script_below(script, LINK_COUNT)];
    switch (operation) {
    case GUEST_SENDS: {
        uint16_t packet = script_next(script);
        uint32_t argument = script_next(script);
        guest_sends(rig, link, packet, argument, script_next(script));
        break;
    }
    case GUEST_GRANTS:
        link->window = script_next(script);
        link->held = script_next(script);
        break;
    case GUEST_GARBLES:
        guest_garbles(rig, link, script);
        break;
    case GUEST_FLOODS: {
        uint64_t count = script_next(script);
        guest_floods(rig, count == VSOCK_STREAM_LIMIT + 1 ? count : count % 4);
        break;
    }
    case GUEST_OFFERS: {
        uint32_t room = HEADER_SIZE + script_below(script, PIECE_LIMIT);
        guest_offers(rig, room, script_next(script));
        break;
    }
    case GUEST_OFFERS_EVENT:
        guest_offers_event(rig);
        break;
    case GUEST_IS_READY:
        transmit(rig, header_for(READY_PORT, 0, VIRTIO_VSOCK_OP_REQUEST), "", 0, 0);
        break;
    case GUEST_RESETS:
        guest_resets(rig);
        break;
    case HOST_CONNECTS:
        host_connects(link, script_below(script, sizeof link->guest_port + 1));
        break;
    case HOST_WRITES:
        host_writes(link, script_below(script, PIECE_LIMIT));
        break;
    case HOST_READS:
        host_reads(link, script_below(script, PIECE_LIMIT));
        break;
    case HOST_SHUTS:
        host_shuts(link, (int)script_below(script, SHUT_RDWR + 2));
        break;
    default:
        migrate(rig);
    }
    run(rig);
}

/* Both ends take all that they can, so each round must move something. */
static void drain(struct rig *rig, struct link *link)
{
    link->window = UINT32_MAX;
    link->held = 0;
    guest_sends(rig, link, VIRTIO_VSOCK_OP_CREDIT_UPDATE, 0, 0);
    while (rig->driver->faults == 0 &&
           (link->host_received != link->guest_sent || link->guest_received != link->host_sent)) {
        size_t before = rig->buffers_taken + link->host_received;
        guest_offers(rig, PIECE_LIMIT / 8, 0);
        host_reads(link, PIECE_LIMIT);
        run(rig);
        fuzz_require(rig->buffers_taken + link->host_received > before || rig->driver->faults > 0);
    }
}

void fuzz_one(const uint8_t *data, size_t size)
{
    struct wire_reader script = wire_reader_of(data, size);
    struct error error;
    scoped_fd int listener = unix_socket_listen("listener", &error);
    fuzz_succeeds(listener >= 0);
    io_set_nonblocking(listener, true);
    struct rig rig = {.driver = exchange_driver(), .listener = listener};
    for (uint32_t index = 0; index < LINK_COUNT; index++)
        rig.links[index] = (struct link){.socket = -1,
                                         .host_port = OPEN_PORT,
                                         .guest_port = FIRST_GUEST_PORT + index,
                                         .window = STREAM_WINDOW};
    plug(&rig);
    guest_resets(&rig);
    while (script_continues(&script) && rig.traffic < TRAFFIC_LIMIT)
        perform(&rig, &script);
    for (struct link *link = rig.links; link < rig.links + LINK_COUNT; link++) {
        if (link->established && !link->disturbed)
            drain(&rig, link);
    }
    scoped_writer struct wire_writer state = {0};
    driver_unplug(rig.driver, &state);
    for (size_t index = 0; index < LINK_COUNT; index++)
        close_fd(&rig.links[index].socket);
}

/* Link 0 is opened by the guest, and link 1 by the host. */
static void put_openings(struct wire_writer *seed)
{
    for (int count = 0; count < BUFFER_LIMIT; count++)
        script_put(seed, GUEST_OFFERS, 0, 4096, count * 9001);
    script_put(seed, GUEST_IS_READY, 0, GUEST_SENDS, 0, VIRTIO_VSOCK_OP_REQUEST, 0, 0);
    script_put(seed, HOST_CONNECTS, 1, 2, HOST_WRITES, 1, 100);
    script_put(seed, GUEST_SENDS, 1, VIRTIO_VSOCK_OP_RESPONSE, 0, 0);
}

void fuzz_seed(struct fuzz_seeds *seeds)
{
    struct wire_writer seed = {0};
    put_openings(&seed);
    script_put(&seed, GUEST_GRANTS, 0, 1000, 0, GUEST_SENDS, 0, VIRTIO_VSOCK_OP_CREDIT_REQUEST, 0,
               0);
    script_put(&seed, HOST_WRITES, 0, 9000, HOST_WRITES, 1, 50000, GUEST_GARBLES, 1, 28, 0);
    script_put(&seed, GUEST_SENDS, 1, VIRTIO_VSOCK_OP_RW, 700, 77, HOST_READS, 1, 300);
    script_put(&seed, GUEST_SENDS, 0, VIRTIO_VSOCK_OP_RW, 60000, 0);
    fuzz_add_written(seeds, "both-ways", &seed);

    put_openings(&seed);
    for (int round = 0; round < 4; round++)
        script_put(&seed, GUEST_SENDS, 0, VIRTIO_VSOCK_OP_RW, 60000, 0);
    for (int round = 0; round < 10; round++)
        script_put(&seed, HOST_READS, 0, 60000);
    script_put(&seed, GUEST_SENDS, 0, VIRTIO_VSOCK_OP_RW, 60000, 0);
    fuzz_add_written(seeds, "backlog", &seed);

    put_openings(&seed);
    script_put(&seed, GUEST_SENDS, 0, VIRTIO_VSOCK_OP_RW, 60000, 0);
    script_put(&seed, GUEST_SENDS, 0, VIRTIO_VSOCK_OP_SHUTDOWN, 3, 0, HOST_READS, 0, 60000);
    script_put(&seed, HOST_SHUTS, 1, SHUT_WR, HOST_SHUTS, 1, 3);
    fuzz_add_written(seeds, "closing", &seed);

    put_openings(&seed);
    script_put(&seed, MIGRATE, 0, GUEST_OFFERS_EVENT, 0, MIGRATE, 0, GUEST_OFFERS_EVENT, 0);
    script_put(&seed, GUEST_SENDS, 2, VIRTIO_VSOCK_OP_REQUEST, 0, 0, HOST_WRITES, 2, 10);
    fuzz_add_written(seeds, "restore", &seed);

    script_put(&seed, GUEST_FLOODS, 0, VSOCK_STREAM_LIMIT + 1);
    fuzz_add_written(seeds, "flood", &seed);
}
