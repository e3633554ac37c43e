#include "vmm/shared/protocol/outgoing.h"

#include "vmm/base/frame.h"
#include "vmm/base/io.h"
#include "vmm/shared/protocol/protocol.h"

enum {
    /* Far below the limit on frames, as the guest can have many of these read at once. */
    DESTINATION_LIMIT = 512
};

bool outgoing_await(int stream, char **host, uint16_t *port, struct error *error)
{
    scoped_writer struct wire_writer request = {0};
    uint8_t bytes[DESTINATION_LIMIT];
    wire_put_u32(&request, INIT_VERSION);
    if (!frame_send(stream, INIT_PARK, &request, error) ||
        !io_read(stream, bytes, FRAME_HEADER_SIZE, error))
        return false;
    struct wire_reader header = wire_reader_of(bytes, FRAME_HEADER_SIZE);
    uint32_t type = wire_get_u32(&header);
    uint32_t size = wire_get_u32(&header);
    if (type != INIT_OUTGOING || size > sizeof bytes)
        return failure(error, "the guest named no destination");
    if (!io_read(stream, bytes, size, error))
        return false;
    struct wire_reader payload = wire_reader_of(bytes, size);
    const char *name = wire_get_text(&payload);
    *port = wire_get_u16(&payload);
    if (!wire_finished(&payload) || *port == 0)
        return failure(error, "the guest's destination is malformed");
    *host = text_copy(name);
    return true;
}
