/* Finds the server name in the first bytes that a client sends. They are hostile. */
#pragma once

#include "vmm/base/wire.h"
#include "vmm/shared/network/pattern.h"

enum {
    /* With this many bytes, a ClientHello is never incomplete: it is malformed. */
    CLIENT_HELLO_LIMIT = 64 << 10
};

enum client_hello_status {
    CLIENT_HELLO_INCOMPLETE,
    CLIENT_HELLO_NOT_TLS,
    CLIENT_HELLO_MALFORMED, /* or ambiguous, as with two names */
    CLIENT_HELLO_UNNAMED,
    CLIENT_HELLO_NAMED,
};

/* `server` gets the name, with `port`. The ClientHello may be split over any number of records. */
enum client_hello_status client_hello_parse(struct wire_reader input, uint16_t port,
                                            struct pattern *server);
