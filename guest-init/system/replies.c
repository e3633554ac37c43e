#include "guest-init/system/replies.h"

bool replies_malformed(struct error *error)
{
    return failure(error, "guest-init received a malformed request");
}

bool replies_check_decoded(const struct wire_reader *payload, struct error *error)
{
    return wire_finished(payload) || replies_malformed(error);
}

bool replies_done(struct connection *connection)
{
    link_put(&connection->link, INIT_DONE, NULL);
    return true;
}

void replies_refuse(struct connection *connection, enum init_message type, int code,
                    const char *message)
{
    scoped_writer struct wire_writer payload = {0};
    if (type == INIT_REFUSED)
        wire_put_u32(&payload, code);
    wire_put_text(&payload, message);
    link_put(&connection->link, type, &payload);
    connection->refused = true;
}
