/* The real host, reached with libcurl on behalf of one connection from the guest. */
#pragma once

#include <curl/curl.h>

#include "vmm/confined/proxy/credentials/credentials.h"
#include "vmm/confined/proxy/credentials/response.h"
#include "vmm/confined/proxy/credentials/target.h"

struct upstream {
    const struct credentials_connection *connection;
    X509_STORE *roots;
    CURLM *pool; /* keeps the connection between requests */
    CURL *transfer;
    struct curl_slist *route;
    struct error unreachable; /* why the last attempt to connect failed, if it did */
};

/* The host's ordinary roots, and those in `further_file` unless it is NULL. All are read now. */
X509_STORE *upstream_load_roots(const char *further_file, struct error *error);

/* Borrows both. Connects to nothing yet. Aborts if memory runs out. */
void upstream_open(struct upstream *upstream, const struct credentials_connection *connection,
                   X509_STORE *roots);
void upstream_close(struct upstream *upstream);

struct exchange {
    struct request *request; /* granted; the rest of its body is still to be read */
    const struct target *target;
    struct response *response;
    struct refusal *refusal;
    /* Called once the response has started. */
    void (*answered)(void *context);
    void *context;
};

/* Streams the request out and the response back, both at once, until the response is whole. */
bool upstream_exchange(struct upstream *upstream, const struct exchange *exchange);
