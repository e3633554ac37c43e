/* The answers that requests of every kind share. */
#pragma once

#include "guest-init/system/connection.h"
#include "vmm/shared/protocol/protocol.h"

/* Always false. */
bool replies_malformed(struct error *error);

/* Whether `payload` was read to its end, and no further. */
bool replies_check_decoded(const struct wire_reader *payload, struct error *error);

/* Queues INIT_DONE. Always true. */
bool replies_done(struct connection *connection);

/* Queues INIT_FAILED or INIT_REFUSED, after which the connection takes no more requests. */
void replies_refuse(struct connection *connection, enum init_message type, int code,
                    const char *message);
