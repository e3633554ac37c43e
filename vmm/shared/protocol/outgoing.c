#include "vmm/host/guest/guest.h"

#include "vmm/base/io.h"
#include "vmm/host/guest/request.h"

enum {
    /* Far below the limit on frames, as the guest can have many of these read at once. */
    DESTINATION_LIMIT = 512
};

bool guest_await_outgoing(int stream, char **host, uint16_t *port, struct error *error)
{
    scoped_writer struct wire_writer request = request_begin();
    uint8_t bytes[DESTINATION_LIMIT];
    if (!frame_send(stream, INIT_PARK, &request, error) ||
        !io_read(stream, bytes, FRAME_HEADER_SIZE, error))
        return false;
    struct wire_reader header = wire_reader_of(bytes, FRAME_HEADER_SIZE);
    uint32_t type = wire_get_u32(&header);
    uint32_t size = wire_get_u32(&header);
    if (size > sizeof bytes)
        return request_violated(error);
    if (!io_read(stream, bytes, size, error))
        return false;
    struct wire_reader payload = wire_reader_of(bytes, size);
    if (type == INIT_FAILED)
        return request_refused(&payload, error);
    const char *name = wire_get_text(&payload);
    *port = wire_get_u16(&payload);
    if (type != INIT_OUTGOING || !wire_finished(&payload) || *port == 0)
        return request_violated(error);
    *host = text_copy(name);
    return true;
}
