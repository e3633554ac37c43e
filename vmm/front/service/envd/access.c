#include "vmm/front/service/envd/access.h"

#include <errno.h>
#include <nettle/sha2.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/crypto/base64.h"

enum {
    DIGIT_LIMIT = 18 /* so that any number fits */
};

static const char digits[] = "0123456789";

void address_clear(struct address *address)
{
    free_pointer(&address->name);
}

static bool is_number(const char *text)
{
    size_t length = strspn(text, digits);
    return length > 0 && length <= DIGIT_LIMIT && !text[length];
}

struct address access_read_address(const struct http_request *request)
{
    const char *name = http_header(request, "E2b-Sandbox-Id");
    const char *port = http_header(request, "E2b-Sandbox-Port");
    if (name)
        return (struct address){.name = text_copy(name),
                                .port = !port             ? ACCESS_ENVD_PORT
                                        : is_number(port) ? strtol(port, NULL, 10)
                                                          : 0};
    const char *host = http_header(request, "Host") ?: "";
    size_t port_length = strspn(host, digits);
    size_t label_length = strcspn(host, ".");
    if (port_length == 0 || host[port_length] != '-' || host[label_length] != '.')
        return (struct address){.port = ACCESS_ENVD_PORT};
    return (struct address){
        .name = text_format("%.*s", (int)(label_length - port_length - 1), host + port_length + 1),
        .port = strtol(host, NULL, 10),
        .by_host = true,
    };
}

/* A signature is of PATH:OPERATION:USER:TOKEN, and then of :EXPIRY if there is one. */
struct credentials {
    const char *token;
    char *signature; /* NULL unless the URL is signed */
    /* The hash up to the token. A search tries every token, under a lock, and a path can be long.
     */
    struct sha256_ctx subject;
    const char *expiry;
};

static void credentials_clear(struct credentials *credentials)
{
    free(credentials->signature);
}

static struct credentials read_credentials(const struct http_request *request)
{
    struct credentials credentials = {.token = http_header(request, "X-Access-Token")};
    if (credentials.token || !text_equal(http_path(request), "/files") ||
        !(credentials.signature = text_copy(http_query(request, "signature"))))
        return credentials;
    /* A plus that nobody escaped has arrived as a space. */
    for (char *space; (space = strchr(credentials.signature, ' '));)
        *space = '+';
    scoped_free char *subject =
        text_format("%s:%s:%s:", http_query(request, "path") ?: "",
                    text_equal(http_method(request), "POST") ? "write" : "read",
                    http_query(request, "username") ?: "");
    sha256_init(&credentials.subject);
    sha256_update(&credentials.subject, strlen(subject), (const uint8_t *)subject);
    credentials.expiry = http_query(request, "signature_expiration");
    return credentials;
}

static bool credentials_fit(void *context, const struct lease *lease)
{
    const struct credentials *credentials = context;
    if (!credentials->signature)
        return lease_token_matches(lease->access_token, credentials->token);
    scoped_free char *rest = text_format("%s%s%s", lease->access_token,
                                         credentials->expiry ? ":" : "", credentials->expiry ?: "");
    uint8_t digest[SHA256_DIGEST_SIZE];
    struct sha256_ctx hash = credentials->subject;
    sha256_update(&hash, strlen(rest), (const uint8_t *)rest);
    sha256_digest(&hash, sizeof digest, digest);
    scoped_free char *encoded = base64_encode(digest, sizeof digest);
    scoped_free char *expected = text_format("v1_%.*s", (int)strcspn(encoded, "="), encoded);
    return lease_token_matches(expected, credentials->signature);
}

static struct lease *deny(struct error *error, int code, const char *reason)
{
    error_set(error, "%s", reason);
    error->code = code;
    return NULL;
}

static struct lease *not_found(struct error *error)
{
    return deny(error, ECONNREFUSED, "the sandbox was not found; it was killed, or has expired");
}

struct lease *access_envd(struct leases *leases, const struct http_request *request,
                          const char *name, struct error *error)
{
    scoped(credentials_clear) struct credentials credentials = read_credentials(request);
    const char *expiry = credentials.expiry;
    if (expiry && (!is_number(expiry) || strtoll(expiry, NULL, 10) < time(NULL)))
        return deny(error, EKEYREJECTED, "the URL's signature has expired; sign another");
    scoped_lease struct lease *lease =
        name ? leases_find(leases, name) : leases_search(leases, credentials_fit, &credentials);
    if (name && !lease)
        return not_found(error);
    if (lease && credentials_fit(&credentials, lease))
        return take_pointer(&lease);
    if (credentials.signature)
        return deny(error, EKEYREJECTED,
                    "the URL's signature fits no sandbox with this path, user and method");
    return deny(error, EKEYREJECTED,
                "the access token is missing or wrong; send the sandbox's envdAccessToken as "
                "X-Access-Token");
}

struct lease *access_port(struct leases *leases, const struct http_request *request,
                          const char *name, struct error *error)
{
    scoped_lease struct lease *lease = leases_find(leases, name);
    if (!lease)
        return not_found(error);
    if (!lease->traffic_token ||
        lease_token_matches(lease->traffic_token, http_header(request, "E2b-Traffic-Access-Token")))
        return take_pointer(&lease);
    return deny(error, EACCES,
                "the sandbox's ports are not public; send its trafficAccessToken as "
                "E2b-Traffic-Access-Token");
}
