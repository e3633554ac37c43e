/* A reverse proxy to an HTTP server in a guest. Each request has a connection of its own. */
#pragma once

#include "vmm/front/service/core/http.h"
#include "vmm/host/cordon.h"

/* Having succeeded, it has replied. */
bool ports_forward(struct http_request *request, struct lease *lease, uint16_t port,
                   struct error *error);
