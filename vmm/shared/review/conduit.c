#include "vmm/shared/review/conduit.h"

#include <errno.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/base/io.h"

enum {
    READ_SIZE = 256 << 10
};

void conduit_clear(struct conduit *conduit)
{
    wire_writer_clear(&conduit->inbox);
    conduit->taken = 0;
}

static bool await(int fd, short events, int64_t deadline, struct error *error)
{
    int64_t left = deadline - clock_milliseconds();
    if (deadline ? left > 0 && io_wait(fd, events, (int)left) : io_wait(fd, events, -1))
        return true;
    errno = ETIMEDOUT;
    return failure_errno(error, "no answer");
}

/* Without SIGPIPE, which `cordon diff` takes to mean that its pager has seen enough. */
static bool send_all(int fd, const void *bytes, size_t size, int64_t deadline, struct error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t sent =
            TEMP_FAILURE_RETRY(send(fd, (const char *)bytes + done, size - done, MSG_NOSIGNAL));
        if (sent < 0 && errno != EAGAIN)
            return failure_errno(error, "cannot write");
        if (sent < 0 && !await(fd, POLLOUT, deadline, error))
            return false;
        done += MAX(sent, 0);
    }
    return true;
}

bool conduit_send(const struct conduit *conduit, uint32_t type, const struct wire_writer *payload,
                  int64_t deadline, struct error *error)
{
    const uint32_t header[] = {type, payload->size};
    return send_all(conduit->fd, header, sizeof header, deadline, error) &&
           send_all(conduit->fd, payload->data, payload->size, deadline, error);
}

static struct wire_reader unread(const struct conduit *conduit)
{
    const struct wire_writer *inbox = &conduit->inbox;
    return wire_reader_of(inbox->data ? inbox->data + conduit->taken : NULL,
                          inbox->size - conduit->taken);
}

static bool parse(struct wire_reader *rest, struct frame *frame)
{
    frame->type = wire_get_u32(rest);
    frame->payload = wire_get_bytes(rest);
    return !rest->failed;
}

bool conduit_is_drained(const struct conduit *conduit)
{
    struct wire_reader rest = unread(conduit);
    return !parse(&rest, &(struct frame){0});
}

static bool fill(struct conduit *conduit, int64_t deadline, struct error *error)
{
    struct wire_writer *inbox = &conduit->inbox;
    if (conduit->taken > 0)
        wire_consume(inbox, conduit->taken);
    conduit->taken = 0;
    if (deadline && !await(conduit->fd, POLLIN, deadline, error))
        return false;
    ssize_t size = read(conduit->fd, wire_extend(inbox, READ_SIZE), READ_SIZE);
    inbox->size -= READ_SIZE - MAX(size, 0);
    if (size == 0 || (size < 0 && errno == ECONNRESET)) {
        error_set(error, "the connection closed");
        error->code = EPIPE;
        return false;
    }
    if (size > 0 || errno == EINTR)
        return true;
    return errno == EAGAIN ? await(conduit->fd, POLLIN, deadline, error)
                           : failure_errno(error, "cannot read");
}

bool conduit_receive(struct conduit *conduit, size_t limit, int64_t deadline, struct frame *frame,
                     struct error *error)
{
    for (;;) {
        struct wire_reader rest = unread(conduit), header = rest;
        uint32_t size = wire_get_u64(&header) >> 32;
        if (size > limit)
            return failure(error, "a message of %u bytes is over the limit", size);
        if (parse(&rest, frame)) {
            conduit->taken = conduit->inbox.size - rest.size;
            return true;
        }
        if (!fill(conduit, deadline, error))
            return false;
    }
}
