#include "vmm/front/service/core/http_server.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "vmm/base/clock.h"
#include "vmm/base/document.h"
#include "vmm/base/files.h"
#include "vmm/base/threads.h"
#include "vmm/base/units.h"
#include "vmm/front/service/core/http_exchange.h"
#include "vmm/front/service/core/listener.h"
#include "vmm/front/service/core/log.h"

enum {
    /* For a request's head and the buffers. A head that overflows this gets libmicrohttpd's 431. */
    CONNECTION_MEMORY = 128 << 10,
    STREAM_BLOCK_SIZE = 64 << 10,
    THREAD_STACK_SIZE = 512 << 10,
    /* Connections that are being refused or closed. Beyond these, one is closed unanswered. */
    SPARE_CONNECTIONS = 128,
    /* Of a body that nobody wants. Reading it lets the client hear why, and keep its connection. */
    DISCARD_LIMIT = 16 << 20,
    TLS_FILE_LIMIT = 1 << 20,
};

struct http_server {
    struct MHD_Daemon *daemon;
    struct http_handlers handlers;
    struct http_clients *clients;
    char *url;
    struct wire_writer certificate, key;
    size_t connection_ceiling;
    atomic_size_t body_limit;
    atomic_size_t requests;
    atomic_bool closed;
};

static void handle(void *context)
{
    struct http_request *request = context;
    struct http_server *server = request->server;
    size_t head_size =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)
            ->header_size;
    if (http_client_is_surplus(request->client) || server->closed) {
        http_add_header(request, "Retry-After", "1");
        http_add_header(request, "Connection", "close");
        http_reply_error(request, MHD_HTTP_SERVICE_UNAVAILABLE,
                         "the service has all the connections it may have; try again");
    } else if (head_size > HTTP_HEAD_LIMIT) {
        http_reply_error(request, MHD_HTTP_REQUEST_HEADER_FIELDS_TOO_LARGE,
                         "the request line and headers are larger than the limit of %s; send less",
                         units_format_size(HTTP_HEAD_LIMIT).text);
    } else if (strcasestr(request->target, "%00")) {
        /* It would silently cut a path short. */
        http_reply_error(request, MHD_HTTP_BAD_REQUEST, "a URL may not hold a zero byte");
    } else {
        server->handlers.handle(server->handlers.context, request);
    }
    if (request->status == 0 && !request->broken)
        http_reply_error(request, MHD_HTTP_INTERNAL_SERVER_ERROR, "the request was not answered");
}

static void resume_handler(struct http_request *request)
{
    if (coroutine_has_returned(request->handler))
        return;
    http_client_set_turn(request->client, HTTP_TURN_HANDLER);
    coroutine_resume(request->handler);
    enum http_turn turn = HTTP_TURN_CLIENT;
    if (coroutine_has_returned(request->handler) && !request->relay)
        turn = request->input_ended ? HTTP_TURN_REPLY : HTTP_TURN_STRANGER;
    http_client_set_turn(request->client, turn);
}

static ssize_t produce(void *context, uint64_t position, char *buffer, size_t size)
{
    (void)position;
    struct http_request *request = context;
    if (request->output.size == 0)
        resume_handler(request);
    else
        http_client_set_turn(request->client, HTTP_TURN_CLIENT);
    if (request->broken)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (request->output.size == 0)
        return request->stream_length == HTTP_LENGTH_UNKNOWN ? MHD_CONTENT_READER_END_OF_STREAM
                                                             : MHD_CONTENT_READER_END_WITH_ERROR;
    size = MIN(size, request->output.size);
    wire_get_raw(&request->output, buffer, size);
    return (ssize_t)size;
}

static void keep_tunnel(void *context, struct MHD_Connection *connection, void *state,
                        const char *early, size_t early_size, MHD_socket socket,
                        struct MHD_UpgradeResponseHandle *tunnel)
{
    (void)connection;
    (void)state;
    struct http_request *request = context;
    request->tunnel = tunnel;
    request->tunnel_socket = socket;
    http_client_set_tunnel(request->client, socket);
    if (early_size > 0)
        wire_put_raw(&request->early, early, early_size);
}

static struct MHD_Response *make_response(struct http_request *request)
{
    if (request->relay)
        return MHD_create_response_for_upgrade(keep_tunnel, request);
    if (request->streams)
        return MHD_create_response_from_callback(request->stream_length, STREAM_BLOCK_SIZE, produce,
                                                 request, NULL);
    return MHD_create_response_from_buffer(request->body.size, request->body.data,
                                           MHD_RESPMEM_PERSISTENT);
}

static enum MHD_Result send_reply(struct http_request *request)
{
    struct MHD_Response *response = request->broken ? NULL : make_response(request);
    if (!response)
        return MHD_NO;
    const struct text_list *headers = &request->headers;
    for (size_t index = 0; index < headers->count; index += 2)
        MHD_add_response_header(response, headers->items[index], headers->items[index + 1]);
    enum MHD_Result queued = MHD_queue_response(request->connection, request->status, response);
    MHD_destroy_response(response);
    return queued;
}

static enum MHD_Result receive_head(struct http_request *request)
{
    struct error error;
    if (!(request->handler = coroutine_create(handle, request, &error))) {
        log_notice(error.message);
        return MHD_NO;
    }
    request->server->requests++;
    request->began = clock_nanoseconds(CLOCK_MONOTONIC);
    uint64_t length = http_declared_length(request);
    request->input_ended = length == 0 && !http_header(request, "Transfer-Encoding");
    resume_handler(request);
    /* A reply at this point refuses the body, and costs the connection. */
    if (request->status != 0 && !request->input_ended &&
        (length > DISCARD_LIMIT || http_header(request, "Expect")))
        return send_reply(request);
    return request->broken ? MHD_NO : MHD_YES;
}

/* libmicrohttpd takes no reply in the middle of a body, so one that is ready has to wait. */
static enum MHD_Result receive_piece(struct http_request *request, const char *bytes, size_t size)
{
    if (request->status == 0) {
        request->input = wire_reader_of(bytes, size);
        resume_handler(request);
        request->input.size = 0;
    } else if (request->input_wanted) {
        http_client_set_turn(request->client,
                             request->streams ? HTTP_TURN_CLIENT : HTTP_TURN_STRANGER);
    } else if ((request->discarded += size) > DISCARD_LIMIT) {
        return MHD_NO;
    }
    return request->broken ? MHD_NO : MHD_YES;
}

static enum MHD_Result receive(void *context, struct MHD_Connection *connection, const char *path,
                               const char *method, const char *version, const char *bytes,
                               size_t *size, void **state)
{
    (void)context;
    (void)connection;
    (void)version;
    struct http_request *request = *state;
    if (!request->handler) {
        request->method = method;
        request->path = path;
        return receive_head(request);
    }
    size_t received = *size;
    *size = 0;
    if (received > 0)
        return receive_piece(request, bytes, received);
    request->input_ended = true;
    if (request->status == 0)
        resume_handler(request);
    else if (!request->streams && !request->relay)
        http_client_set_turn(request->client, HTTP_TURN_REPLY);
    return send_reply(request);
}

static void *begin_request(void *context, const char *target, struct MHD_Connection *connection)
{
    struct http_server *server = context;
    struct http_request *request = allocate(1, sizeof *request);
    *request = (struct http_request){
        .server = server,
        .connection = connection,
        .client =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context,
        .target = text_copy(target ?: ""),
        .body_limit = server->body_limit,
        .notes = json_object(),
        .tunnel_socket = -1,
    };
    return request;
}

static void free_request(struct http_request *request)
{
    if (request->tunnel) {
        http_client_set_tunnel(request->client, -1);
        MHD_upgrade_action(request->tunnel, MHD_UPGRADE_ACTION_CLOSE);
    }
    if (request->handler) {
        coroutine_destroy(request->handler);
        request->server->requests--;
    }
    free(request->target);
    json_decref(request->notes);
    concealment_clear(&request->concealment);
    text_list_clear(&request->headers);
    wire_writer_clear(&request->body);
    wire_writer_clear(&request->early);
    free(request);
}

static void *run_relay(void *context)
{
    struct http_request *request = context;
    request->relay(request->relay_context, request->tunnel_socket, &request->early);
    free_request(request);
    return NULL;
}

/* The query is left out, as it may hold a signature. */
static void report(const struct http_request *request, bool completed)
{
    int64_t microseconds = (clock_nanoseconds(CLOCK_MONOTONIC) - request->began) / 1000;
    json_t *details = json_pack("{so so si sf}", "method", document_escaped_text(request->method),
                                "path", document_escaped_text(request->path), "status",
                                request->status, "duration_ms", (double)microseconds / 1000);
    json_object_update(details, request->notes);
    if (!completed)
        json_object_set_new(details, "cut_short", json_true());
    log_event("request", details);
    request->server->handlers.observe(request->server->handlers.context, request->status);
}

static void end_request(void *context, struct MHD_Connection *connection, void **state,
                        enum MHD_RequestTerminationCode reason)
{
    (void)context;
    (void)connection;
    struct http_request *request = take_pointer(state);
    if (!request)
        return;
    if (request->handler) {
        /* Nothing that the handler calls yields any more, so it runs to its end. */
        request->broken = true;
        resume_handler(request);
        report(request, reason == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    }
    http_client_set_turn(request->client, request->tunnel ? HTTP_TURN_HANDLER : HTTP_TURN_STRANGER);
    if (!request->relay) {
        free_request(request);
    } else if (!threads_start(NULL, 0, run_relay, request)) {
        request->tunnel_socket = -1;
        run_relay(request);
    }
}

static void note_connection(void *context, struct MHD_Connection *connection, void **client,
                            enum MHD_ConnectionNotificationCode event)
{
    struct http_server *server = context;
    if (event == MHD_CONNECTION_NOTIFY_STARTED)
        *client = http_clients_add(
            server->clients,
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
    else if (*client)
        http_clients_remove(server->clients, take_pointer(client));
}

static bool start_daemon(struct http_server *server, const struct configuration *configuration,
                         struct error *error)
{
    bool tls = configuration->tls_certificate != NULL;
    if (tls &&
        !(files_read(configuration->tls_certificate, TLS_FILE_LIMIT, &server->certificate, error) &&
          files_read(configuration->tls_key, TLS_FILE_LIMIT, &server->key, error)))
        return false;
    scoped_free char *bound = NULL;
    int listener = listener_open(configuration->listen, &bound, error);
    if (listener < 0)
        return false;
    server->url = text_format("http%s://%s", tls ? "s" : "", bound);
    if (!tls && !listener_is_loopback(listener))
        log_notice("keys and tokens will cross the network in the clear; configure TLS, or listen "
                   "on loopback");
    struct MHD_OptionItem tls_options[] = {
        {MHD_OPTION_HTTPS_MEM_CERT, 0, server->certificate.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, server->key.data},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, (void *)"NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END, 0, NULL},
    };
    // clang-format off
    server->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
            MHD_ALLOW_UPGRADE | (tls ? MHD_USE_TLS : 0),
        0, NULL, NULL, receive, server,
        MHD_OPTION_LISTEN_SOCKET, listener,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)(server->connection_ceiling + SPARE_CONNECTIONS),
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
        MHD_OPTION_THREAD_STACK_SIZE, (size_t)THREAD_STACK_SIZE,
        MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        MHD_OPTION_NOTIFY_CONNECTION, note_connection, server,
        MHD_OPTION_URI_LOG_CALLBACK, begin_request, server,
        MHD_OPTION_NOTIFY_COMPLETED, end_request, server,
        MHD_OPTION_ARRAY, tls ? tls_options : &tls_options[ARRAY_LENGTH(tls_options) - 1],
        MHD_OPTION_END);
    // clang-format on
    if (!server->daemon && tls)
        return failure(error,
                       "cannot serve TLS with %s and %s; give a certificate and its unencrypted "
                       "key, both in PEM",
                       configuration->tls_certificate, configuration->tls_key);
    return server->daemon || failure(error, "cannot start the HTTP server");
}

struct http_server *http_server_start(const struct configuration *configuration,
                                      struct http_handlers handlers, struct error *error)
{
    struct http_server *server = allocate(1, sizeof *server);
    server->handlers = handlers;
    server->clients = http_clients_create();
    server->connection_ceiling = configuration->connection_limit;
    http_server_set_limits(server, configuration);
    if (start_daemon(server, configuration, error))
        return server;
    http_server_destroy(server);
    return NULL;
}

void http_server_destroy(struct http_server *server)
{
    if (server->daemon)
        MHD_stop_daemon(server->daemon);
    http_clients_destroy(server->clients);
    wire_writer_clear(&server->certificate);
    wire_writer_clear(&server->key);
    free(server->url);
    free(server);
}

const char *http_server_url(const struct http_server *server)
{
    return server->url;
}

void http_server_set_limits(struct http_server *server, const struct configuration *configuration)
{
    server->body_limit = configuration->body_limit;
    http_clients_set_limits(server->clients,
                            MIN(configuration->connection_limit, server->connection_ceiling),
                            configuration->connection_idle_milliseconds);
}

void http_server_tend(struct http_server *server)
{
    http_clients_tend(server->clients);
}

void http_server_disconnect(struct http_server *server)
{
    server->closed = true;
    http_clients_cut_all(server->clients);
}

size_t http_server_count_connections(struct http_server *server)
{
    return http_clients_count(server->clients);
}

size_t http_server_count_requests(struct http_server *server)
{
    return server->requests;
}

bool http_admit(const char *key, struct http_request *request, bool for_port, struct error *error)
{
    scoped_free char *party = text_format("%s%s", key, for_port ? " ports" : "");
    return http_client_join(request->client, party, for_port ? 4 : 2) ||
           refusal(error, EBUSY, "%s as many requests under way as one key may; end some first",
                   for_port ? "this key's ports have" : "this key has");
}
