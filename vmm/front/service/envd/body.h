/* A request's body, less any gzip, as a stream. */
#pragma once

#include <zlib.h>

#include "vmm/front/service/core/http.h"

/* Zeroed, it can be closed. Stays in place while it is open. */
struct body {
    struct http_request *request;
    uint8_t *compressed; /* NULL unless it is gzip */
    z_stream inflater;
    bool member_ended;
};

/* Refuses an encoding that it does not know. */
bool body_open(struct body *body, struct http_request *request, struct error *error);
void body_close(struct body *body);

/* Of a `struct body`. Returns how much it read, which is 0 only at the end; or -1. */
ssize_t body_read(void *context, void *buffer, size_t size, struct error *error);

/* Appends `size` bytes, or as many as there are. */
bool body_take(struct body *body, size_t size, struct wire_writer *bytes, struct error *error);

/* Whether the request's Content-Type is this one, whatever its parameters. */
bool body_has_type(const struct http_request *request, const char *type);
