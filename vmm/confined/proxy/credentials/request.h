/*
 * One HTTP/1 request from the guest. Its bytes are never passed on: the request that goes upstream
 * is written afresh from what was understood here, so the two cannot disagree on where it ends.
 */
#pragma once

#include <http_parser.h>

#include "vmm/base/wire.h"
#include "vmm/confined/proxy/credentials/headers.h"

/* Why the proxy answers a request itself. A status of 0 means that nobody is left to answer. */
struct refusal {
    unsigned status;
    struct error reason;
};

#define refuse(refusal, code, ...)                                                                 \
    ((refusal)->status = (code), failure(&(refusal)->reason, __VA_ARGS__))

struct request {
    /* Set once `has_head`. */
    const char *method;
    struct wire_writer target; /* ends with a NUL */
    struct headers headers;
    bool has_body;
    int64_t body_size; /* -1: chunked */
    bool is_old;       /* HTTP/1.0 */
    bool keep_alive;

    bool has_head;
    bool complete;
    struct wire_writer body; /* decoded, for the caller to consume */

    http_parser parser;
    size_t head_size;
    struct wire_writer name;
    struct wire_writer value;
    bool in_value;
};

/* The request must then stay in place. */
void request_open(struct request *request);
void request_clear(struct request *request);

/* Consumes from `input`, up to the end of this request. Trailers are dropped. */
bool request_parse(struct request *request, struct wire_writer *input, struct refusal *refusal);
