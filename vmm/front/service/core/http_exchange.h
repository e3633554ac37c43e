/* What http.c, on a handler's stack, shares with http_server.c, on libmicrohttpd's. */
#pragma once

#include <microhttpd.h>

#include "vmm/front/service/core/coroutine.h"
#include "vmm/front/service/core/http.h"
#include "vmm/front/service/core/http_clients.h"

struct http_request {
    struct http_server *server;
    struct MHD_Connection *connection;
    struct http_client *client;
    struct coroutine *handler; /* NULL until the head has come */
    int64_t began;
    char *target;
    const char *method;
    const char *path;
    size_t body_limit;
    json_t *notes;
    struct concealment concealment;
    bool broken; /* nothing more can be read or written */

    struct wire_reader input; /* what the handler has yet to read of the latest piece */
    bool input_ended;
    bool input_wanted; /* the handler has asked for the body, and not found it too large */
    uint64_t discarded;

    unsigned status;          /* 0 until the handler replies */
    struct text_list headers; /* names and values in turn */
    struct wire_writer body;  /* of a whole reply */
    bool streams;
    uint64_t stream_length;
    struct wire_reader output; /* what has yet to be taken of the latest http_write */

    http_relay *relay; /* after http_upgrade */
    void *relay_context;
    struct MHD_UpgradeResponseHandle *tunnel;
    int tunnel_socket;
    struct wire_writer early;
};

/* What the Content-Length header says, or 0. */
uint64_t http_declared_length(const struct http_request *request);
