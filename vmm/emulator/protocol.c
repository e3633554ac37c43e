#include "vmm/emulator/protocol.h"

#include "vmm/base/io.h"

void protocol_put_reply(struct wire_writer *output, const struct error *problem)
{
    scoped_writer struct wire_writer payload = {0};
    wire_put_u8(&payload, problem == NULL);
    wire_put_u32(&payload, problem ? problem->code : 0);
    wire_put_text(&payload, problem ? problem->message : NULL);
    frame_put(output, EMULATOR_REPLY, payload.data, payload.size);
}

void protocol_send_reply(int fd, const struct error *problem)
{
    scoped_writer struct wire_writer output = {0};
    struct error ignored;
    protocol_put_reply(&output, problem);
    io_write(fd, output.data, output.size, &ignored);
}

bool protocol_receive(int fd, enum emulator_message type, int milliseconds,
                      struct wire_writer *buffer, struct wire_reader *payload, struct error *error)
{
    struct frame frame;
    if (!frame_receive(fd, milliseconds, buffer, &frame, error))
        return failure_within(error, "the emulated host");
    *payload = frame.payload;
    return frame.type == type ||
           failure(error, "the emulated host sent message %u in place of %u", frame.type, type);
}

bool protocol_receive_reply(int fd, int milliseconds, struct error *error)
{
    scoped_writer struct wire_writer buffer = {0};
    struct wire_reader reply;
    if (!protocol_receive(fd, EMULATOR_REPLY, milliseconds, &buffer, &reply, error))
        return false;
    bool success = wire_get_u8(&reply);
    int code = (int)wire_get_u32(&reply);
    const char *message = wire_get_text(&reply);
    if (!wire_finished(&reply))
        return failure(error, "the emulated host sent a malformed reply");
    return success || refusal(error, code, "%s", message);
}
