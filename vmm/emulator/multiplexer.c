#include "vmm/emulator/multiplexer.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"

enum {
    CHUNK_SIZE = 64 << 10,
    /* Returning credit in bulk spares a short exchange any frames but its own. */
    CREDIT_THRESHOLD = MULTIPLEXER_WINDOW / 4,
};

struct stream {
    LIST_ENTRY(stream) siblings;
    struct multiplexer *multiplexer;
    uint32_t identifier;
    struct loop_watch socket;   /* no descriptor until the stream's request has been served */
    struct wire_writer pending; /* received, and not yet taken by the socket */
    size_t credit;              /* bytes that we may still send */
    size_t delivered;           /* bytes whose credit we have yet to return */
    bool socket_ended, socket_hung_up;
    bool peer_ended, peer_closed;
};

struct multiplexer {
    struct loop *loop;
    struct multiplexer_owner owner;
    struct loop_watch link;
    struct wire_writer input, output;
    LIST_HEAD(, stream) streams;
    size_t stream_count;
    uint32_t last_identifier;
    bool failed;
    struct error error;
    uint8_t chunk[CHUNK_SIZE];
};

/* Returns how much of `buffer` was written without waiting, or -1 if nothing ever will be. */
static ssize_t write_available(int fd, const struct wire_writer *buffer)
{
    size_t done = 0;
    while (done < buffer->size) {
        ssize_t size = write(fd, buffer->data + done, buffer->size - done);
        if (size <= 0)
            return size == 0 || errno == EAGAIN || errno == EINTR ? (ssize_t)done : -1;
        done += size;
    }
    return (ssize_t)done;
}

static void stream_send(struct stream *stream, enum multiplexer_frame type, const void *bytes,
                        size_t size)
{
    struct wire_writer *output = &stream->multiplexer->output;
    wire_put_u32(output, type);
    wire_put_u32(output, (uint32_t)(sizeof stream->identifier + size));
    wire_put_u32(output, stream->identifier);
    wire_put_raw(output, bytes, size);
}

static void stream_send_data(struct stream *stream, const void *bytes, size_t size)
{
    stream->credit -= size;
    stream_send(stream, MULTIPLEXER_DATA, bytes, size);
}

static void stream_destroy(struct stream *stream)
{
    LIST_REMOVE(stream, siblings);
    stream->multiplexer->stream_count--;
    loop_close_watch(stream->multiplexer->loop, &stream->socket);
    wire_writer_clear(&stream->pending);
    free(stream);
}

static void stream_close(struct stream *stream)
{
    if (!stream->peer_closed)
        stream_send(stream, MULTIPLEXER_CLOSE, NULL, 0);
    stream_destroy(stream);
}

/* What the socket will never take counts as delivered, so that its sender is not left waiting. */
static void stream_deliver(struct stream *stream)
{
    ssize_t written = write_available(stream->socket.fd, &stream->pending);
    size_t size = written < 0 ? stream->pending.size : (size_t)written;
    if (size > 0)
        wire_consume(&stream->pending, size);
    stream->delivered += size;
    if (stream->delivered >= CREDIT_THRESHOLD) {
        uint32_t credit = (uint32_t)stream->delivered;
        stream_send(stream, MULTIPLEXER_CREDIT, &credit, sizeof credit);
        stream->delivered = 0;
    }
    if (stream->peer_ended && stream->pending.size == 0)
        shutdown(stream->socket.fd, SHUT_WR);
}

static bool stream_may_read(const struct stream *stream)
{
    return stream->credit > 0 && !stream->socket_ended && !stream->peer_closed;
}

static void stream_read(struct stream *stream)
{
    uint8_t *chunk = stream->multiplexer->chunk;
    ssize_t size = read(stream->socket.fd, chunk, MIN(stream->credit, (size_t)CHUNK_SIZE));
    if (size > 0) {
        stream_send_data(stream, chunk, size);
    } else if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
        stream->socket_ended = true;
        stream_send(stream, MULTIPLEXER_END, NULL, 0);
    }
}

/* Follows every change of state. It may free the stream. */
static void stream_advance(struct stream *stream)
{
    stream_deliver(stream);
    if ((stream->peer_closed && stream->pending.size == 0) ||
        (stream->socket_hung_up && stream->socket_ended)) {
        stream_close(stream);
        return;
    }
    /* A hang-up is reported for ever, so once it is known it must not be waited for. */
    loop_watch(stream->multiplexer->loop, &stream->socket,
               (stream_may_read(stream) ? EPOLLIN : 0) | (stream->pending.size ? EPOLLOUT : 0) |
                   (stream->socket_hung_up ? 0 : EPOLLHUP));
}

static void stream_ready(void *context, uint32_t events)
{
    struct stream *stream = context;
    if (events & (EPOLLHUP | EPOLLERR))
        stream->socket_hung_up = true;
    if ((events & EPOLLIN) && stream_may_read(stream))
        stream_read(stream);
    stream_advance(stream);
}

static struct stream *stream_create(struct multiplexer *multiplexer)
{
    struct stream *stream = allocate(1, sizeof *stream);
    stream->multiplexer = multiplexer;
    stream->identifier = ++multiplexer->last_identifier;
    stream->socket = (struct loop_watch){.fd = -1, .ready = stream_ready, .context = stream};
    stream->credit = MULTIPLEXER_WINDOW;
    LIST_INSERT_HEAD(&multiplexer->streams, stream, siblings);
    multiplexer->stream_count++;
    return stream;
}

static void stream_attach(struct stream *stream, int socket)
{
    io_set_nonblocking(socket, true);
    stream->socket.fd = socket;
    stream_advance(stream);
}

/* Stands in for stream_advance until the stream has a socket. */
static void stream_await_request(struct stream *stream)
{
    struct wire_reader rest = wire_reader_of(stream->pending.data, stream->pending.size);
    struct frame request;
    enum frame_status status = frame_parse(&rest, &request);
    if (status != FRAME_COMPLETE) {
        if (status == FRAME_TOO_LARGE || stream->peer_ended ||
            stream->pending.size == MULTIPLEXER_WINDOW)
            stream_close(stream);
        return;
    }
    const struct multiplexer_owner *owner = &stream->multiplexer->owner;
    scoped_writer struct wire_writer reply = {0};
    int socket = owner->serve(owner->context, &request, &reply);
    stream->delivered = stream->pending.size - rest.size;
    wire_consume(&stream->pending, stream->delivered);
    stream_send_data(stream, reply.data, reply.size);
    if (socket < 0)
        stream_close(stream);
    else
        stream_attach(stream, socket);
}

static bool stream_receive(struct stream *stream, struct frame *frame)
{
    struct wire_reader *payload = &frame->payload;
    switch (frame->type) {
    case MULTIPLEXER_DATA:
        if (stream->peer_ended ||
            payload->size > MULTIPLEXER_WINDOW - stream->pending.size - stream->delivered)
            return false;
        wire_put_raw(&stream->pending, payload->data, payload->size);
        return true;
    case MULTIPLEXER_CREDIT:
        stream->credit += wire_get_u32(payload);
        return wire_finished(payload) && stream->credit <= MULTIPLEXER_WINDOW;
    case MULTIPLEXER_END:
        stream->peer_ended = true;
        return wire_finished(payload);
    case MULTIPLEXER_CLOSE:
        stream->peer_ended = stream->peer_closed = true;
        /* A program that writes before it reads would otherwise never take what is pending. */
        if (stream->socket.fd >= 0)
            shutdown(stream->socket.fd, SHUT_RD);
        return wire_finished(payload);
    default:
        return false;
    }
}

static struct stream *find_stream(struct multiplexer *multiplexer, uint32_t identifier)
{
    struct stream *stream = LIST_FIRST(&multiplexer->streams);
    while (stream && stream->identifier != identifier)
        stream = LIST_NEXT(stream, siblings);
    return stream;
}

static bool receive_frame(struct multiplexer *multiplexer, struct frame *frame)
{
    if (frame->type < MULTIPLEXER_OPEN)
        return multiplexer->owner.message(multiplexer->owner.context, frame);
    uint32_t identifier = wire_get_u32(&frame->payload);
    if (frame->payload.failed || frame->type > MULTIPLEXER_CLOSE)
        return false;
    if (frame->type == MULTIPLEXER_OPEN)
        return multiplexer->owner.serve && wire_finished(&frame->payload) &&
               stream_create(multiplexer)->identifier == identifier;
    struct stream *stream = find_stream(multiplexer, identifier);
    if (!stream)
        return identifier <= multiplexer->last_identifier;
    if (!stream_receive(stream, frame))
        return false;
    if (stream->socket.fd < 0)
        stream_await_request(stream);
    else
        stream_advance(stream);
    return true;
}

static bool receive_frames(struct multiplexer *multiplexer, struct error *error)
{
    struct wire_writer *input = &multiplexer->input;
    struct wire_reader rest = wire_reader_of(input->data, input->size);
    struct frame frame;
    enum frame_status status;
    while ((status = frame_parse(&rest, &frame)) != FRAME_INCOMPLETE) {
        if (status == FRAME_TOO_LARGE || !receive_frame(multiplexer, &frame))
            return failure(error, "the link carried a malformed frame of type %u", frame.type);
    }
    if (rest.size < input->size)
        wire_consume(input, input->size - rest.size);
    return true;
}

/* A serial port yields a page per call, so one read per event would be slow. */
static bool read_link(struct multiplexer *multiplexer, struct error *error)
{
    struct wire_writer *input = &multiplexer->input;
    for (size_t total = 0; total < MULTIPLEXER_WINDOW;) {
        ssize_t size = read(multiplexer->link.fd, wire_extend(input, CHUNK_SIZE), CHUNK_SIZE);
        input->size -= CHUNK_SIZE - MAX(size, 0);
        if (size <= 0)
            return total > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR)) ||
                   failure(error, "the link closed");
        total += size;
    }
    return true;
}

static void link_ready(void *context, uint32_t events)
{
    struct multiplexer *multiplexer = context;
    if (events != EPOLLOUT && !multiplexer->failed)
        multiplexer->failed = !read_link(multiplexer, &multiplexer->error) ||
                              !receive_frames(multiplexer, &multiplexer->error);
}

struct multiplexer *multiplexer_create(struct loop *loop, int link, struct multiplexer_owner owner)
{
    struct multiplexer *multiplexer = allocate(1, sizeof *multiplexer);
    multiplexer->loop = loop;
    multiplexer->owner = owner;
    multiplexer->link =
        (struct loop_watch){.fd = link, .ready = link_ready, .context = multiplexer};
    io_set_nonblocking(link, true);
    loop_watch(loop, &multiplexer->link, EPOLLIN);
    return multiplexer;
}

void multiplexer_destroy(struct multiplexer *multiplexer)
{
    for (struct stream *stream = LIST_FIRST(&multiplexer->streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, siblings);
        stream_destroy(stream);
    }
    loop_close_watch(multiplexer->loop, &multiplexer->link);
    wire_writer_clear(&multiplexer->input);
    wire_writer_clear(&multiplexer->output);
    free(multiplexer);
}

void multiplexer_open(struct multiplexer *multiplexer, int socket)
{
    struct stream *stream = stream_create(multiplexer);
    stream_send(stream, MULTIPLEXER_OPEN, NULL, 0);
    stream_attach(stream, socket);
}

void multiplexer_send(struct multiplexer *multiplexer, uint32_t type,
                      const struct wire_writer *payload)
{
    frame_put(&multiplexer->output, type, payload->data, payload->size);
}

bool multiplexer_flush(struct multiplexer *multiplexer, struct error *error)
{
    if (multiplexer->failed) {
        *error = multiplexer->error;
        return false;
    }
    ssize_t written = write_available(multiplexer->link.fd, &multiplexer->output);
    if (written < 0)
        return failure(error, "the link closed");
    if (written > 0)
        wire_consume(&multiplexer->output, written);
    loop_watch(multiplexer->loop, &multiplexer->link,
               EPOLLIN | (multiplexer->output.size > 0 ? EPOLLOUT : 0));
    return true;
}

size_t multiplexer_stream_count(const struct multiplexer *multiplexer)
{
    return multiplexer->stream_count;
}
