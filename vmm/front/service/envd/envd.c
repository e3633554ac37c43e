#include "vmm/front/service/envd/envd.h"

#include <errno.h>
#include <string.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/crypto/base64.h"
#include "vmm/front/service/envd/access.h"
#include "vmm/front/service/envd/contents.h"
#include "vmm/front/service/envd/ports.h"
#include "vmm/front/service/envd/services.h"

static bool is_rpc(const char *path)
{
    return text_starts_with(path, "/process.") || text_starts_with(path, "/filesystem.");
}

static const struct rpc_method *find_method(const char *path)
{
    const struct rpc_method *const tables[] = {process_methods, filesystem_methods};
    for (size_t index = 0; index < ARRAY_LENGTH(tables); index++) {
        for (const struct rpc_method *method = tables[index]; method->path; method++) {
            if (text_equal(method->path, path))
                return method;
        }
    }
    return NULL;
}

/* The user comes as Basic authorization with no password. `*user` is allocated, or stays NULL. */
static bool read_user(const struct http_request *request, char **user, struct error *error)
{
    static const char scheme[] = "Basic ";
    const char *header = http_header(request, "Authorization");
    if (!header || strncasecmp(header, scheme, strlen(scheme)) != 0)
        return true;
    scoped_writer struct wire_writer decoded = {0};
    if (!base64_decode(header + strlen(scheme), &decoded))
        return refusal(error, EUSERS, "the Authorization header is not base64 of 'USER:'");
    wire_put_u8(&decoded, '\0');
    const char *pair = (const char *)decoded.data;
    if (strcspn(pair, ":") > 0)
        *user = text_format("%.*s", (int)strcspn(pair, ":"), pair);
    return true;
}

static bool unimplemented(const struct http_request *request, struct error *error)
{
    return refusal(error, EOPNOTSUPP, "%.10s %.200s is not implemented by Cordon",
                   http_method(request), http_path(request));
}

static bool serve_rpc(struct http_request *request, struct lease *lease, struct error *error)
{
    const struct rpc_method *method = find_method(http_path(request));
    scoped_free char *user = NULL;
    if (!method)
        return unimplemented(request, error);
    if (!read_user(request, &user, error))
        return false;
    rpc_serve(method, request, lease, user);
    return true;
}

static bool serve_plain(struct http_request *request, struct lease *lease, struct error *error)
{
    const char *method = http_method(request);
    bool reads = text_equal(method, "GET") || text_equal(method, "HEAD");
    bool health = reads && text_equal(http_path(request), "/health");
    bool files = (reads || text_equal(method, "POST")) && text_equal(http_path(request), "/files");
    if (!health && !files)
        return unimplemented(request, error);
    scoped_handle struct sandbox *sandbox = fault_open_sandbox(lease, error);
    if (!sandbox)
        return false;
    if (health) {
        http_reply(request, 204, NULL, NULL, 0);
        return true;
    }
    const char *user = http_query(request, "username");
    struct guest_place place =
        services_place(http_query(request, "path") ?: "", user && *user ? user : NULL);
    return (reads ? contents_download : contents_upload)(request, sandbox, &place, error);
}

static void serve_envd(struct leases *leases, struct http_request *request, const char *name)
{
    struct error error;
    bool rpc = is_rpc(http_path(request));
    scoped_lease struct lease *lease = access_envd(leases, request, name, &error);
    if (lease)
        http_note(request, "sandbox", lease->name);
    if (!lease || !http_admit(lease->key, request, false, &error) ||
        !(rpc ? serve_rpc : serve_plain)(request, lease, &error))
        (rpc ? rpc_refuse : fault_reply)(request, &error);
}

static void serve_port(struct leases *leases, struct http_request *request,
                       const struct address *address)
{
    struct error error;
    if (address->port < 1 || address->port > UINT16_MAX) {
        http_reply_error(request, 400, "a sandbox's port is a number from 1 to 65535");
        return;
    }
    scoped_lease struct lease *lease = access_port(leases, request, address->name, &error);
    if (lease)
        http_note(request, "sandbox", lease->name);
    if (!lease || !http_admit(lease->key, request, true, &error) ||
        !ports_forward(request, lease, (uint16_t)address->port, &error))
        fault_reply(request, &error);
}

/* The service's own name may look like a sandbox's, as 10-0-0-5.example.com does. */
static bool is_for_service(struct leases *leases, const struct http_request *request,
                           const struct address *address)
{
    const char *path = http_path(request);
    if (!address->name)
        return !is_rpc(path) && !text_equal(path, "/files") && !text_equal(path, "/health");
    if (!address->by_host || !http_header(request, "X-API-Key"))
        return false;
    scoped_lease struct lease *lease = leases_find(leases, address->name);
    return !lease;
}

bool envd_handle(struct leases *leases, struct http_request *request)
{
    scoped_address struct address address = access_read_address(request);
    if (is_for_service(leases, request, &address))
        return false;
    if (address.port == ACCESS_ENVD_PORT)
        serve_envd(leases, request, address.name);
    else
        serve_port(leases, request, &address);
    return true;
}
