/* Requests that may block or last long. Each is served by a child that takes the connection. */
#pragma once

#include "guest-init/server.h"

struct worker_request {
    enum init_message type; /* INIT_COPY_IN, INIT_COPY_OUT or INIT_CONNECT */
    const char *source;
    const char *destination;
    uint16_t port;
};

bool worker_start(struct connection *connection, const struct worker_request *request,
                  struct error *error);
