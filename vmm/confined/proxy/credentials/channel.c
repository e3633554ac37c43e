#include "vmm/confined/proxy/credentials/channel.h"

#include <errno.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "vmm/base/clock.h"
#include "vmm/base/io.h"

enum {
    RECORD_SIZE = 16384,
    LINGER_MILLISECONDS = 5000,
};

static int choose_protocol(SSL *tls, const unsigned char **chosen, unsigned char *chosen_size,
                           const unsigned char *offered, unsigned offered_size, void *context)
{
    static const unsigned char spoken[] = "\x08http/1.1\x08http/1.0";
    (void)tls;
    (void)context;
    return SSL_select_next_proto((unsigned char **)chosen, chosen_size, spoken, sizeof spoken - 1,
                                 offered, offered_size) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

SSL_CTX *channel_create_context(void)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (!context)
        return NULL;
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* No state outlives a connection, so a guest cannot make any pile up. */
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    return context;
}

void channel_open(struct channel *channel, SSL_CTX *context, int stream, const void *received,
                  size_t size)
{
    *channel = (struct channel){.stream = stream, .tls = SSL_new(context)};
    BIO *incoming = BIO_new(BIO_s_mem());
    BIO *outgoing = BIO_new(BIO_s_mem());
    if (!channel->tls || !incoming || !outgoing ||
        (size > 0 && BIO_write(incoming, received, (int)size) <= 0))
        abort();
    SSL_set_bio(channel->tls, incoming, outgoing);
}

void channel_clear(struct channel *channel)
{
    SSL_free(channel->tls);
    wire_writer_clear(&channel->input);
}

bool channel_identify(SSL *server, struct wire_reader identity, struct error *error)
{
    struct wire_reader certificate = wire_get_bytes(&identity);
    struct wire_reader key = wire_get_bytes(&identity);
    return (SSL_use_certificate_ASN1(server, certificate.data, (int)certificate.size) == 1 &&
            SSL_use_PrivateKey_ASN1(EVP_PKEY_EC, server, key.data, (long)key.size) == 1) ||
           failure(error, "cannot use the proxy's certificate");
}

/* Sends whatever OpenSSL has produced. */
static bool flush(struct channel *channel)
{
    BIO *outgoing = SSL_get_wbio(channel->tls);
    char *bytes;
    for (long left = BIO_get_mem_data(outgoing, &bytes); left > 0;) {
        ssize_t sent = send(channel->stream, bytes, left, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent > 0) {
            bytes += sent;
            left -= sent;
        } else if (errno != EAGAIN ||
                   !io_wait(channel->stream, POLLOUT, CHANNEL_STALL_MILLISECONDS)) {
            return false;
        }
    }
    return BIO_reset(outgoing) > 0;
}

/* Gives OpenSSL more to work on. */
static enum channel_status fill(struct channel *channel, int64_t deadline)
{
    char bytes[RECORD_SIZE];
    if (!io_wait(channel->stream, POLLIN, (int)MAX(deadline - clock_milliseconds(), 0)))
        return CHANNEL_SILENT;
    ssize_t size = recv(channel->stream, bytes, sizeof bytes, MSG_DONTWAIT);
    return size > 0 && BIO_write(SSL_get_rbio(channel->tls), bytes, (int)size) == size
               ? CHANNEL_RECEIVED
               : CHANNEL_ENDED;
}

static bool explain_handshake(struct error *error)
{
    unsigned long cause = ERR_peek_error();
    if (ERR_GET_REASON(cause) == SSL_R_NO_APPLICATION_PROTOCOL)
        return failure(error, "the client does not offer HTTP/1.1, the only protocol that can "
                              "carry a secret; turn HTTP/2 off in it");
    return failure(error,
                   "the TLS handshake with the client failed: %s; if it has roots of its own, "
                   "add /run/cordon/authority.pem to them",
                   ERR_reason_error_string(cause) ?: "no reason was given");
}

bool channel_accept(struct channel *channel, int64_t deadline, struct error *error)
{
    for (;;) {
        ERR_clear_error();
        int state = SSL_get_error(channel->tls, SSL_accept(channel->tls));
        bool sent = flush(channel);
        if (state == SSL_ERROR_NONE)
            return true;
        if (state != SSL_ERROR_WANT_READ)
            return explain_handshake(error);
        if (!sent || clock_milliseconds() >= deadline ||
            fill(channel, deadline) != CHANNEL_RECEIVED) {
            errno = EPIPE;
            return failure_errno(error, "the client did not finish its TLS handshake");
        }
    }
}

enum channel_status channel_receive(struct channel *channel, int64_t deadline)
{
    for (;;) {
        char bytes[RECORD_SIZE];
        ERR_clear_error();
        int size = SSL_read(channel->tls, bytes, sizeof bytes);
        int state = SSL_get_error(channel->tls, size);
        if (!flush(channel) || (size <= 0 && state != SSL_ERROR_WANT_READ))
            return CHANNEL_ENDED;
        if (size > 0) {
            wire_put_raw(&channel->input, bytes, size);
            return CHANNEL_RECEIVED;
        }
        enum channel_status status = fill(channel, deadline);
        if (status != CHANNEL_RECEIVED)
            return status;
    }
}

bool channel_send(struct channel *channel, const void *bytes, size_t size)
{
    ERR_clear_error();
    return size == 0 || (SSL_write(channel->tls, bytes, (int)size) > 0 && flush(channel));
}

bool channel_is_cut(const struct channel *channel)
{
    return io_wait(channel->stream, POLLHUP, 0);
}

void channel_finish(struct channel *channel)
{
    if (SSL_shutdown(channel->tls) < 0 || !flush(channel))
        return;
    /* Many clients send a whole body before they read, and a reset would lose them the answer. */
    int64_t deadline = clock_milliseconds() + LINGER_MILLISECONDS;
    shutdown(channel->stream, SHUT_WR);
    while (clock_milliseconds() < deadline && fill(channel, deadline) == CHANNEL_RECEIVED)
        (void)BIO_reset(SSL_get_rbio(channel->tls));
}
