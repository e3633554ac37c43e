/* A client and a guest that each say what they are told to, around one request's handler. */
#pragma once

#include "vmm/front/service/core/http_exchange.h"

/* Zeroed, it is ready to be filled in. */
struct peers {
    struct http_request request; /* its `body` collects the reply, whole or streamed */
    struct wire_reader headers;  /* texts: names and values in turn */
    struct wire_reader body;
    size_t step; /* the most of the body that arrives at once */
    bool cut;
    struct wire_reader connections; /* as bytes, all that the guest says on each */
    bool slow_guest;                /* it has said nothing until it is waited for */

    bool body_used;
    struct wire_writer written; /* to files in the guest */
    int guest;
    union MHD_ConnectionInfo client;
};

/* Between these two, which must not be nested, a handler may be given the request. */
void peers_begin(struct peers *peers);
void peers_end(struct peers *peers);
void peers_clear(struct peers *peers);

const char *peers_header(const struct peers *peers, const char *name);
