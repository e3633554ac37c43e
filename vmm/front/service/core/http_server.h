/* Listening, and driving handlers (http.h) with libmicrohttpd: one thread for each connection. */
#pragma once

#include "vmm/base/cleanup.h"
#include "vmm/front/service/core/http.h"
#include "vmm/host/cordon.h"

struct http_server;

struct http_handlers {
    void (*handle)(void *context, struct http_request *request);
    /* After each request, for counting. `status` is 0 if there was no reply. */
    void (*observe)(void *context, unsigned status);
    void *context;
};

/* Takes its address, TLS files and limits from `configuration`. */
struct http_server *http_server_start(const struct configuration *configuration,
                                      struct http_handlers handlers, struct error *error);

/* Waits for every handler, so call http_server_disconnect first. */
void http_server_destroy(struct http_server *server);

/* Where it listens, as http://HOST:PORT. Borrowed. */
const char *http_server_url(const struct http_server *server);

/* The limit on connections cannot rise above what it was at the start. */
void http_server_set_limits(struct http_server *server, const struct configuration *configuration);

/* Cuts the connections that have been idle too long. Call it about once a second. */
void http_server_tend(struct http_server *server);

/* Cuts every connection, and refuses all later ones. */
void http_server_disconnect(struct http_server *server);

size_t http_server_count_connections(struct http_server *server);
/* Those whose head has come and whose reply has not ended. */
size_t http_server_count_requests(struct http_server *server);
