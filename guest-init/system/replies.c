#include "guest-init/system/replies.h"

bool replies_malformed(struct error *error)
{
    return failure(error, "guest-init received a malformed request");
}

bool replies_check_decoded(const struct wire_reader *payload, struct error *error)
{
    return wire_finished(payload) || replies_malformed(error);
}
