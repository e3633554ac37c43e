#include "vmm/base/frame.h"

#include <errno.h>
#include <poll.h>
#include <sys/param.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/base/io.h"

void frame_put(struct wire_writer *output, uint32_t type, const void *payload, size_t size)
{
    wire_put_u32(output, type);
    wire_put_bytes(output, payload, size);
}

enum frame_status frame_parse(struct wire_reader *input, struct frame *frame)
{
    struct wire_reader rest = *input;
    frame->type = wire_get_u32(&rest);
    struct wire_reader size = rest;
    if (wire_get_u32(&size) > FRAME_PAYLOAD_LIMIT)
        return FRAME_TOO_LARGE;
    frame->payload = wire_get_bytes(&rest);
    if (rest.failed)
        return FRAME_INCOMPLETE;
    *input = rest;
    return FRAME_COMPLETE;
}

bool frame_send(int fd, uint32_t type, const struct wire_writer *payload, struct error *error)
{
    scoped_writer struct wire_writer output = {0};
    frame_put(&output, type, payload ? payload->data : NULL, payload ? payload->size : 0);
    return io_write(fd, output.data, output.size, error);
}

static bool read_before(int fd, uint8_t *bytes, size_t size, int64_t deadline, struct error *error)
{
    while (size > 0) {
        int remaining = deadline < 0 ? -1 : (int)MAX(deadline - clock_milliseconds(), 0);
        if (!io_wait(fd, POLLIN, remaining)) {
            errno = ETIMEDOUT;
            return failure_errno(error, "no answer");
        }
        ssize_t result = read(fd, bytes, size);
        if (result == 0 || (result < 0 && errno == ECONNRESET))
            return refusal(error, EPIPE, "the connection closed");
        if (result < 0 && errno != EINTR && errno != EAGAIN)
            return failure_errno(error, "cannot read");
        bytes += MAX(result, 0);
        size -= MAX(result, 0);
    }
    return true;
}

bool frame_receive(int fd, int milliseconds, struct wire_writer *buffer, struct frame *frame,
                   struct error *error)
{
    int64_t deadline = milliseconds < 0 ? -1 : clock_milliseconds() + milliseconds;
    uint8_t header[FRAME_HEADER_SIZE];
    if (!read_before(fd, header, sizeof header, deadline, error))
        return false;
    struct wire_reader reader = wire_reader_of(header, sizeof header);
    frame->type = wire_get_u32(&reader);
    uint32_t size = wire_get_u32(&reader);
    if (size > FRAME_PAYLOAD_LIMIT)
        return failure(error, "a message of %u bytes is over the limit", size);
    buffer->size = 0;
    uint8_t *payload = wire_extend(buffer, size);
    frame->payload = wire_reader_of(payload, size);
    return read_before(fd, payload, size, deadline, error);
}
