/* One response on its way to the guest: masked, and framed afresh. */
#pragma once

#include "vmm/confined/proxy/credentials/channel.h"
#include "vmm/confined/proxy/credentials/mask.h"
#include "vmm/confined/proxy/credentials/request.h"

enum response_framing {
    RESPONSE_EMPTY,
    RESPONSE_SIZED,
    RESPONSE_CHUNKED,
    RESPONSE_UNTIL_CLOSED
};

/* The caller sets the first three members, and zeroes the rest. */
struct response {
    struct channel *channel;
    const struct request *request;
    struct mask *mask;

    bool started; /* its final head has been sent, so it is too late to refuse */
    unsigned status;
    bool keep_alive;

    char *status_line; /* from its status on */
    struct headers headers;
    size_t head_size;
    enum response_framing framing;
    uint64_t remaining; /* of a sized body */
};

void response_clear(struct response *response);

/* Takes one line of a head, interim or final, and sends the head after its last. */
bool response_take_line(struct response *response, const char *line, size_t size,
                        struct refusal *refusal);

/* Takes a piece of the body, free of any transfer or content coding. */
bool response_take_body(struct response *response, const void *bytes, size_t size);

/* Only if the whole body came: what a broken one leaves held back may be most of a value. */
bool response_finish(struct response *response);

/* Sends the proxy's own answer instead, which is the last on the connection. */
bool response_refuse(struct channel *channel, const struct request *request,
                     const struct refusal *refusal);
