#include "vmm/host/proxy/connection.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "vmm/base/document.h"
#include "vmm/base/io.h"
#include "vmm/base/relay.h"
#include "vmm/confined/proxy/opening.h"
#include "vmm/host/proxy/route.h"
#include "vmm/host/proxy/tunnel.h"

enum {
    /* How long to wait for TLS before connecting to a host that has a secret rule. */
    HANDSHAKE_GRACE_MILLISECONDS = 1000
};

struct connection {
    struct proxy *proxy;
    struct passage passage;
    struct opening opening;
    struct pattern_text shown;
    const char *rule;           /* that allowed it */
    const char *upstream_proxy; /* or NULL */
};

static void deny(struct connection *connection, const struct verdict *verdict)
{
    struct proxy *proxy = connection->proxy;
    scoped_free char *remedy = verdict_remedy(verdict, proxy->sandbox.name);
    scoped_free char *reason =
        text_format("blocked %s by the rule %s%s%s", connection->shown.text, verdict->rule,
                    remedy[0] ? "; to grant it, a person must " : "", remedy);
    /* First, so that it is on record by the time the command has failed. */
    ledger_denial(&proxy->ledger, connection->shown.text, verdict->rule, remedy);
    opening_refuse(&connection->opening, connection->passage.guest, REFUSAL_FORBIDDEN, reason);
}

/* `address` and `problem` may be NULL. */
static void record(struct connection *connection, const char *address, const char *problem)
{
    ledger_traffic(&connection->proxy->ledger, "connection",
                   json_pack("{ss ss ss? sb so}", "destination", connection->shown.text, "rule",
                             connection->rule, "address", address, "upstream_proxy",
                             connection->upstream_proxy != NULL, "error", document_text(problem)));
}

static void give_up(struct connection *connection, struct error *error)
{
    record(connection, NULL, error->message);
    error_prefix(error, "%s is allowed, but cannot be reached", connection->shown.text);
    opening_refuse(&connection->opening, connection->passage.guest, REFUSAL_UNREACHABLE,
                   error->message);
}

/* Each of the steps below is false once it has answered the guest, or handed it over. */

static bool find_addresses(struct connection *connection)
{
    struct address_list found;
    struct error error;
    if (!route_resolve(&connection->passage.destination, &found, &error)) {
        /* Behind a corporate proxy, often only that proxy can resolve outside names. */
        if (!connection->upstream_proxy)
            give_up(connection, &error);
        return connection->upstream_proxy != NULL;
    }
    const struct verdict verdict = gate_vet(&connection->proxy->gate, &connection->passage, &found);
    if (verdict.kind != VERDICT_ALLOWED)
        deny(connection, &verdict);
    return verdict.kind == VERDICT_ALLOWED;
}

static struct pattern_text format_address(const struct connection *connection, size_t index)
{
    const struct pattern address =
        pattern_of_address(&connection->passage.addresses.items[index], 0);
    return pattern_format_host(&address);
}

static bool reach_server(struct connection *connection)
{
    struct passage *passage = &connection->passage;
    const char *upstream = connection->upstream_proxy;
    const char *roots = connection->proxy->sandbox.specification.network.upstream_ca;
    struct error error;
    size_t chosen = 0;
    int server = upstream ? tunnel_open(upstream, roots, &passage->destination, &error)
                          : route_connect(&passage->addresses, passage->destination.port,
                                          passage->guest, &chosen, &error);
    if (server < 0) {
        give_up(connection, &error);
        return false;
    }
    const struct pattern_text address = format_address(connection, chosen);
    record(connection, upstream ? NULL : address.text, NULL);
    return gate_attach(&connection->proxy->gate, passage, server);
}

/* One address may serve many names, so the handshake must ask for the one that was allowed. */
static struct verdict judge_opening(struct connection *connection)
{
    const struct pattern *destination = &connection->passage.destination;
    const struct opening *opening = &connection->opening;
    const struct verdict allowed = {.kind = VERDICT_ALLOWED};
    bool named = opening->status == CLIENT_HELLO_NAMED;
    if (opening->status == CLIENT_HELLO_NOT_TLS ||
        (named && pattern_covers(destination, &opening->server_name)))
        return allowed;
    /* A rule for an address opens all that it serves, except what is refused by name. */
    if (destination->kind == PATTERN_RANGE && opening->status != CLIENT_HELLO_MALFORMED) {
        const struct verdict verdict =
            named ? gate_judge(&connection->proxy->gate, &opening->server_name) : allowed;
        return verdict.kind == VERDICT_DENIED || verdict.kind == VERDICT_REVOKED ? verdict
                                                                                 : allowed;
    }
    struct verdict verdict = {.kind = VERDICT_DENIED};
    const struct pattern_text asked = pattern_format_host(&opening->server_name);
    snprintf(verdict.rule, sizeof verdict.rule, "TLS must name the allowed host (it named %s)",
             named                                     ? asked.text
             : opening->status == CLIENT_HELLO_UNNAMED ? "none"
                                                       : "none that could be read");
    return verdict;
}

static void report_request(void *context, const struct credentials_event *event)
{
    struct connection *connection = context;
    struct ledger *ledger = &connection->proxy->ledger;
    if (event->denial)
        ledger_denial(ledger, connection->shown.text, event->denial, "");
    ledger_traffic(ledger, "request",
                   json_pack("{ss so so si so so}", "destination", connection->shown.text, "method",
                             document_text(event->method), "path", document_text(event->path),
                             "status", (int)event->status, "secrets",
                             document_text_list(event->secrets), "error",
                             document_text(event->failure)));
}

static void hand_to_credentials(struct connection *connection)
{
    const struct passage *passage = &connection->passage;
    if (passage->server >= 0)
        shutdown(passage->server, SHUT_RDWR);
    else
        record(connection, NULL, NULL);
    scoped_text_list struct text_list addresses = {0};
    for (size_t index = 0; index < passage->addresses.count; index++)
        text_list_add(&addresses, format_address(connection, index).text);
    const struct credentials_connection request = {
        .stream = passage->guest,
        .received = connection->opening.bytes.data,
        .received_size = connection->opening.bytes.size,
        .host = passage->destination.name,
        .port = passage->destination.port,
        .addresses = &addresses,
        .upstream_proxy = connection->upstream_proxy,
        .report = report_request,
        .context = connection,
    };
    credentials_serve(connection->proxy->credentials, &request);
}

static bool inspect_opening(struct connection *connection, bool has_secret)
{
    const struct passage *passage = &connection->passage;
    opening_read(&connection->opening, passage->guest, passage->server, passage->destination.port);
    const struct verdict verdict = judge_opening(connection);
    if (verdict.kind != VERDICT_ALLOWED)
        deny(connection, &verdict);
    else if (has_secret && connection->opening.status == CLIENT_HELLO_NAMED)
        hand_to_credentials(connection);
    else
        return true;
    return false;
}

static void carry(struct connection *connection)
{
    struct proxy *proxy = connection->proxy;
    const struct passage *passage = &connection->passage;
    const struct pattern *destination = &passage->destination;
    connection->upstream_proxy =
        route_choose_proxy(proxy->sandbox.specification.network.upstream_proxy, destination);
    if (!find_addresses(connection))
        return;
    bool has_secret = destination->kind == PATTERN_NAME &&
                      credentials_cover(proxy->credentials, destination->name, destination->port);
    /* Credentials make their own connection, so ours is put off until it is known to be needed. */
    bool ready = has_secret && io_wait(passage->guest, POLLIN, HANDSHAKE_GRACE_MILLISECONDS)
                     ? inspect_opening(connection, has_secret) && reach_server(connection)
                     : reach_server(connection) && inspect_opening(connection, has_secret);
    const struct wire_writer *held = &connection->opening.bytes;
    struct error ignored;
    if (!ready)
        return;
    /* A server that has stopped reading may still have answered. */
    io_write(passage->server, held->data, held->size, &ignored);
    relay_run(passage->guest, passage->server);
}

void connection_serve(struct proxy *proxy, int guest, const char *host, uint16_t port)
{
    struct connection connection = {.proxy = proxy, .passage = {.guest = guest, .server = -1}};
    struct passage *passage = &connection.passage;
    struct error error;
    if (pattern_parse_host(host, port, &passage->destination, &error)) {
        connection.shown = pattern_format(&passage->destination);
        const struct verdict verdict = gate_enter(&proxy->gate, passage);
        connection.rule = verdict.rule;
        if (verdict.kind == VERDICT_ALLOWED)
            carry(&connection);
        else
            deny(&connection, &verdict);
        gate_leave(&proxy->gate, passage);
    } else {
        scoped_free char *printable = text_printable(host, strlen(host), false);
        snprintf(connection.shown.text, sizeof connection.shown.text, "%s", printable);
        deny(&connection,
             &(struct verdict){VERDICT_DENIED, "plain names and addresses only", {""}});
    }
    close_fd(&passage->server);
    opening_clear(&connection.opening);
}
