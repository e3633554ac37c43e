/*
 * Credentials that the guest never sees. For a host with a secret rule this ends the guest's TLS,
 * swaps placeholders in request headers for real values, makes the request itself, and masks
 * those values in the response.
 */
#pragma once

#include <stdint.h>

#include "vmm/base/cleanup.h"
#include "vmm/shared/network/rules.h"

struct credentials;

/*
 * Once, before any thread starts, and only if there are secret rules. Copies `rules`, of which it
 * uses `secrets` and `upstream_ca`. `home` is the state directory. The process must have the
 * environment that secrets_list_inherited gives, and must neither ignore SIGCHLD nor reap children
 * that are not its own. From here on it cannot dump core.
 */
struct credentials *credentials_create(const char *home, const struct network_rules *rules,
                                       struct error *error);
void credentials_destroy(struct credentials *credentials);
DEFINE_CLEANUP(credentials)

/* Whether a secret rule names this destination. NULL `credentials` name none. */
bool credentials_cover(const struct credentials *credentials, const char *host, uint16_t port);

/* One request, or one failed handshake. Strings are printable, borrowed, and hold no value. */
struct credentials_event {
    const char *method;              /* empty if no request could be read */
    const char *path;                /* normalised, without its query; may be empty */
    unsigned status;                 /* as the guest was told; 0 if it was told nothing */
    const struct text_list *secrets; /* the variables whose values were put into the request */
    const char *denial;              /* which rule blocked what, and the remedy; or NULL */
    const char *failure;             /* what else went wrong; or NULL */
};

struct credentials_connection {
    int stream;           /* from the guest; the caller closes it */
    const void *received; /* what has been read from it already: the start of a TLS handshake */
    size_t received_size;
    const char *host; /* canonical; an IPv6 address has no brackets */
    uint16_t port;
    /* Numeric, without brackets or port. Nothing else is connected to, and nothing is resolved. */
    const struct text_list *addresses;
    /* A URL, or NULL for none. If given, it is asked for a tunnel to `host` by name instead. */
    const char *upstream_proxy;
    /* Called on the serving thread, once for each request, as soon as its status is known. */
    void (*report)(void *context, const struct credentials_event *event);
    void *context;
};

/*
 * Serves a covered connection that has passed every check and opens with a TLS handshake. (Relay
 * any other as usual: plain HTTP and ssh then carry the placeholder, and never a value.) Blocks
 * until it ends, or until another thread calls shutdown(stream, SHUT_RDWR). Any number of threads
 * may be in here at once; each needs 256 KiB of stack.
 */
void credentials_serve(struct credentials *credentials,
                       const struct credentials_connection *connection);
