/* Requests that may block or last long. Each is served by a child that takes the connection. */
#pragma once

#include "guest-init/branch/branch.h"
#include "guest-init/server.h"

struct worker_request {
    enum init_message type;
    const struct branch_request *branch; /* for INIT_BRANCH_ requests, instead of the rest */
    const struct wire_reader *edits;     /* likewise for INIT_RAISE_EVENTS and INIT_RUN_ERRAND */
    const struct wire_reader *files;     /* and for INIT_FILE_ requests and INIT_MEASURE */
    const char *source;
    const char *destination;
    uint16_t port;
};

/* What that child does, once it is in the right directory. */
_Noreturn void worker_run(int socket, const struct worker_request *request, bool has_workspace);

bool worker_start(struct connection *connection, const struct worker_request *request,
                  struct error *error);
