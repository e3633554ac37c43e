/* The TLS connection with the guest. The descriptor's flags are neither used nor changed. */
#pragma once

#include <openssl/ssl.h>

#include "vmm/base/wire.h"

enum {
    /* How long a request under way may go without a byte moving in either direction. */
    CHANNEL_STALL_MILLISECONDS = 15 * 60 * 1000
};

struct channel {
    int stream;
    SSL *tls;
    struct wire_writer input; /* decrypted, for the caller to consume */
};

/* Settings for every channel: TLS 1.2 or later, carrying HTTP/1. */
SSL_CTX *channel_create_context(void);

/* `received` has already been read from `stream`. Aborts if memory runs out. */
void channel_open(struct channel *channel, SSL_CTX *context, int stream, const void *received,
                  size_t size);
void channel_clear(struct channel *channel);

/* Gives a TLS server the certificate and the key that `identity` holds, each as bytes of DER. */
bool channel_identify(SSL *server, struct wire_reader identity, struct error *error);

/* Deadlines are on clock_milliseconds. If the guest just left, the error's code is EPIPE. */
bool channel_accept(struct channel *channel, int64_t deadline, struct error *error);

enum channel_status {
    CHANNEL_RECEIVED,
    CHANNEL_SILENT,
    CHANNEL_ENDED
};

/* Adds at most one TLS record to `input`. With a deadline of 0 it does not wait. */
enum channel_status channel_receive(struct channel *channel, int64_t deadline);

bool channel_send(struct channel *channel, const void *bytes, size_t size);

/* Whether the stream has been shut down both ways, however much is still to be read. */
bool channel_is_cut(const struct channel *channel);

/* Tells the guest that it has had everything, and gives it a moment to read that. */
void channel_finish(struct channel *channel);
