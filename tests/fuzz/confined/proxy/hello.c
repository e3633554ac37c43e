#include "tests/fuzz/confined/proxy/hello.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>
#include <sys/param.h>

#include "tests/fuzz/tools.h"
#include "vmm/confined/proxy/opening.h"

enum {
    NAME_OFFSET = 5, /* in its extension: the list's length, the name's type and its length */
};

static int note_name(SSL *server, int *alert, void *name)
{
    const uint8_t *extension;
    size_t size;
    if (SSL_client_hello_get0_ext(server, TLSEXT_TYPE_server_name, &extension, &size) &&
        size > NAME_OFFSET)
        *(char **)name = text_format("%.*s", (int)size - NAME_OFFSET, extension + NAME_OFFSET);
    *alert = SSL_AD_INTERNAL_ERROR;
    return SSL_CLIENT_HELLO_ERROR;
}

/* The name that a server would take from these bytes, or NULL. Allocated. */
static char *ask_openssl(struct wire_reader bytes)
{
    static SSL_CTX *context; /* kept, as making one takes far longer than all the rest */
    context = context ?: SSL_CTX_new(TLS_server_method());
    char *name = NULL;
    SSL_CTX_set_client_hello_cb(context, note_name, &name);
    SSL *server = SSL_new(context);
    SSL_set_bio(server, BIO_new_mem_buf(bytes.data, (int)bytes.size), BIO_new(BIO_s_null()));
    SSL_accept(server);
    SSL_free(server);
    ERR_clear_error();
    return name;
}

static void check_against_openssl(struct wire_reader bytes, enum client_hello_status status,
                                  const struct pattern *server, uint16_t port)
{
    if (status == CLIENT_HELLO_MALFORMED || status == CLIENT_HELLO_INCOMPLETE)
        return;
    scoped_free char *name = ask_openssl(bytes);
    struct pattern theirs;
    struct error error;
    if (!name)
        return;
    fuzz_require(status == CLIENT_HELLO_NAMED);
    fuzz_succeeds(pattern_parse_host(name, port, &theirs, &error));
    fuzz_require(pattern_covers(server, &theirs) && pattern_covers(&theirs, server));
}

/* A name reaches the audit log and the user in this spelling, and is granted in it. */
static void check_name(const struct pattern *server)
{
    const struct pattern_text shown = pattern_format(server);
    struct pattern again;
    struct error error;
    tools_require_harmless(shown.text, strlen(shown.text));
    fuzz_require(server->kind == PATTERN_NAME ||
                 (server->kind == PATTERN_RANGE && server->prefix == ADDRESS_BITS));
    fuzz_succeeds(pattern_parse(shown.text, &again, &error));
    fuzz_require(pattern_covers(server, &again) && pattern_covers(&again, server));
}

static void read_and_refuse(struct wire_reader bytes, uint16_t port,
                            enum client_hello_status status)
{
    scoped_fd int peer = -1;
    scoped_fd int guest = tools_stream_of(bytes, &peer);
    scoped(opening_clear) struct opening opening = {0};
    opening_read(&opening, guest, -1, port);
    if (status == CLIENT_HELLO_INCOMPLETE)
        status = bytes.size > 0 ? CLIENT_HELLO_MALFORMED : CLIENT_HELLO_NOT_TLS;
    /* Past the limit, a hello that the next read would have completed is refused. */
    fuzz_require(opening.status == status ||
                 (bytes.size > CLIENT_HELLO_LIMIT && opening.status == CLIENT_HELLO_MALFORMED));
    opening_refuse(&opening, guest, port & 1 ? REFUSAL_FORBIDDEN : REFUSAL_UNREACHABLE, "why");
}

bool hello_try(struct wire_reader input)
{
    uint16_t port = wire_get_u16(&input) ?: 1;
    uint16_t arrived = wire_get_u16(&input);
    struct pattern server, early_server;
    enum client_hello_status status = client_hello_parse(input, port, &server);
    enum client_hello_status early = client_hello_parse(
        wire_reader_of(input.data, MIN(arrived, input.size)), port, &early_server);
    fuzz_require(early == CLIENT_HELLO_INCOMPLETE || early == status);
    fuzz_require(early != CLIENT_HELLO_NAMED || pattern_covers(&early_server, &server));
    if (status == CLIENT_HELLO_NAMED)
        check_name(&server);
    check_against_openssl(input, status, &server, port);
    read_and_refuse(input, port, status);
    return status == CLIENT_HELLO_NAMED;
}
