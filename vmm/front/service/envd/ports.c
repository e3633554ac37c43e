#include "vmm/front/service/envd/ports.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/io.h"
#include "vmm/base/relay.h"
#include "vmm/front/service/envd/answer.h"
#include "vmm/front/service/envd/faults.h"

enum {
    PIECE_SIZE = 64 << 10,
    /* Of an answer that comes before the request's body has ended, and so cannot be sent yet. */
    EARLY_ANSWER_LIMIT = 8 << 20,
    TUNNEL_OPENING_MILLISECONDS = 30 * 1000,
};

struct exchange {
    struct http_request *request;
    uint16_t port;
    int guest;
    bool upgrades;
    bool refused; /* the guest takes no more of the request */
    struct wire_writer output;
    struct answer answer;
};

static void exchange_clear(struct exchange *exchange)
{
    close_fd(&exchange->guest);
    wire_writer_clear(&exchange->output);
    answer_close(&exchange->answer);
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcasecmp(name, *names) != 0)
        names++;
    return *names != NULL;
}

/* These describe one connection, and each side of the proxy has its own. */
static bool is_hop_by_hop(const char *name)
{
    static const char *const names[] = {
        "Connection", "Keep-Alive",        "Proxy-Connection", "TE", "Trailer", "Upgrade",
        "Expect",     "Transfer-Encoding", "Content-Length",   NULL};
    return is_among(name, names);
}

/* A server in the guest may have an X-API-Key of its own, but must never see one of ours. */
static bool is_ours(const char *name, const char *value)
{
    static const char *const names[] = {"X-Access-Token", "E2b-Traffic-Access-Token",
                                        "E2b-Sandbox-Id", "E2b-Sandbox-Port", NULL};
    return is_among(name, names) || text_starts_with(value, "e2b_") ||
           text_starts_with(value, "Bearer e2b_");
}

static void put_text(struct wire_writer *output, const char *text)
{
    wire_put_raw(output, text, strlen(text));
}

static void put_header(struct wire_writer *output, const char *name, const char *value)
{
    scoped_free char *line = text_format("%s: %s\r\n", name, value);
    put_text(output, line);
}

static void pass_header(void *output, const char *name, const char *value)
{
    if (!is_hop_by_hop(name) && !is_ours(name, value))
        put_header(output, name, value);
}

static bool guest_failed(const struct exchange *exchange, const char *how, struct error *error)
{
    return refusal(error, ECONNREFUSED, "the server on port %u of the sandbox %s", exchange->port,
                   how);
}

/* The guest may take its time, as a long poll does, for as long as the client stays. */
static bool await_guest(const struct exchange *exchange, short events, short *ready,
                        struct error *error)
{
    struct pollfd watched[] = {{.fd = exchange->guest, .events = events},
                               {.fd = http_client_socket(exchange->request), .events = POLLRDHUP}};
    int count = TEMP_FAILURE_RETRY(poll(watched, ARRAY_LENGTH(watched), -1));
    *ready = watched[0].revents;
    return (count > 0 && !watched[1].revents) || refusal(error, EPIPE, "the client left");
}

static bool receive(struct exchange *exchange, struct error *error)
{
    char piece[PIECE_SIZE];
    ssize_t size = recv(exchange->guest, piece, sizeof piece, MSG_DONTWAIT);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return true;
    return answer_parse(&exchange->answer, piece, MAX(size, 0)) ||
           guest_failed(exchange,
                        size > 0 ? "does not answer in HTTP, or sends too long a head"
                                 : "closed the connection before it had answered",
                        error);
}

/* Empties the output. Meanwhile it listens, as a server may answer before it has read all. */
static bool transmit(struct exchange *exchange, struct error *error)
{
    struct wire_writer *output = &exchange->output;
    while (output->size > 0 && !exchange->refused) {
        short ready;
        if (!await_guest(exchange, POLLIN | POLLOUT, &ready, error) ||
            ((ready & POLLIN) && !receive(exchange, error)))
            return false;
        if (exchange->answer.body.size > EARLY_ANSWER_LIMIT)
            return guest_failed(exchange, "answers at length before it has read the request",
                                error);
        ssize_t size =
            send(exchange->guest, output->data, output->size, MSG_DONTWAIT | MSG_NOSIGNAL);
        exchange->refused = exchange->answer.complete || (size < 0 && errno != EAGAIN);
        wire_consume(output, MAX(size, 0));
    }
    return true;
}

static bool send_body(struct exchange *exchange, bool chunked, struct error *error)
{
    for (ssize_t size = 1; size > 0 && !exchange->refused;) {
        char piece[PIECE_SIZE];
        if ((size = http_read(exchange->request, piece, sizeof piece)) < 0)
            return refusal(error, EINVAL, "the body was cut short");
        scoped_free char *chunk_head = text_format("%zx\r\n", size);
        put_text(&exchange->output, chunked ? chunk_head : "");
        wire_put_raw(&exchange->output, piece, size);
        put_text(&exchange->output, chunked ? "\r\n" : "");
        if (!transmit(exchange, error))
            return false;
    }
    return true;
}

static bool send_request(struct exchange *exchange, struct error *error)
{
    struct http_request *request = exchange->request;
    struct wire_writer *output = &exchange->output;
    scoped_free char *line =
        text_format("%s %s HTTP/1.1\r\n", http_method(request), http_target(request));
    put_text(output, line);
    http_visit_headers(request, pass_header, output);
    const char *length = http_header(request, "Content-Length");
    bool chunked = http_header(request, "Transfer-Encoding") != NULL;
    if (chunked || length)
        put_header(output, chunked ? "Transfer-Encoding" : "Content-Length",
                   chunked ? "chunked" : length);
    if (exchange->upgrades)
        put_header(output, "Upgrade", http_header(request, "Upgrade"));
    put_header(output, "Connection", exchange->upgrades ? "Upgrade" : "close");
    put_text(output, "\r\n");
    return transmit(exchange, error) && send_body(exchange, chunked, error);
}

static bool await_more(struct exchange *exchange, struct error *error)
{
    short ready;
    return await_guest(exchange, POLLIN, &ready, error) && receive(exchange, error);
}

static void send_answer(struct exchange *exchange)
{
    struct answer *answer = &exchange->answer;
    http_reply_stream(exchange->request, answer->status, NULL, answer->length);
    while (http_write(exchange->request, answer->body.data, answer->body.size) &&
           !answer->complete) {
        answer->body.size = 0;
        struct error error;
        if (!await_more(exchange, &error)) {
            http_note(exchange->request, "error", error.message);
            http_abort(exchange->request);
            return;
        }
    }
}

struct tunnel {
    int guest;
    struct lease *lease; /* held, so that the sandbox is not taken for idle */
    struct wire_writer early;
};

/* For what either side sent with the handshake. Neither may hold the thread by not reading it. */
static bool send_early(int socket, const struct wire_writer *bytes)
{
    for (size_t sent = 0; sent < bytes->size;) {
        ssize_t size =
            io_wait(socket, POLLOUT, TUNNEL_OPENING_MILLISECONDS)
                ? send(socket, bytes->data + sent, bytes->size - sent, MSG_DONTWAIT | MSG_NOSIGNAL)
                : -1;
        if (size < 0)
            return false;
        sent += size;
    }
    return true;
}

static void run_tunnel(void *context, int client, const struct wire_writer *early)
{
    struct tunnel *tunnel = context;
    if (client >= 0 && send_early(client, &tunnel->early) && send_early(tunnel->guest, early))
        relay_run_for(client, tunnel->guest);
    close_fd(&tunnel->guest);
    lease_release(&tunnel->lease);
    wire_writer_clear(&tunnel->early);
    free(tunnel);
}

static void open_tunnel(struct exchange *exchange, struct lease *lease)
{
    struct tunnel *tunnel = allocate(1, sizeof *tunnel);
    *tunnel = (struct tunnel){take_fd(&exchange->guest), lease_hold(lease), exchange->answer.body};
    exchange->answer.body = (struct wire_writer){0};
    http_add_header(exchange->request, "Upgrade", http_header(exchange->request, "Upgrade"));
    http_upgrade(exchange->request, run_tunnel, tunnel);
}

static int connect_port(struct lease *lease, uint16_t port, struct error *error)
{
    scoped_handle struct sandbox *sandbox = fault_open_sandbox(lease, error);
    if (!sandbox)
        return -1;
    scoped_fd int stream = sandbox_reach(sandbox, error);
    if (stream >= 0 && guest_connect_port(stream, port, error))
        return take_fd(&stream);
    error->code = ECONNREFUSED;
    return -1;
}

bool ports_forward(struct http_request *request, struct lease *lease, uint16_t port,
                   struct error *error)
{
    scoped(exchange_clear) struct exchange exchange = {
        .request = request,
        .port = port,
        .guest = connect_port(lease, port, error),
        .upgrades = http_header(request, "Upgrade") &&
                    strcasestr(http_header(request, "Connection") ?: "", "upgrade"),
    };
    struct answer *answer = &exchange.answer;
    answer_open(answer, text_equal(http_method(request), "HEAD"));
    if (exchange.guest < 0 || !send_request(&exchange, error))
        return false;
    while (!answer->has_head) {
        if (!await_more(&exchange, error))
            return false;
    }
    if (answer->status == 101 && !exchange.upgrades)
        return guest_failed(&exchange, "switched protocols unasked", error);
    for (size_t index = 0; index + 1 < answer->headers.count; index += 2) {
        /* The parser lets a space pass, and a client may take "Content-Length " for the length. */
        const char *name = answer->headers.items[index];
        if (!is_hop_by_hop(name) && !strchr(name, ' '))
            http_add_header(request, name, answer->headers.items[index + 1]);
    }
    if (answer->status == 101)
        open_tunnel(&exchange, lease);
    else
        send_answer(&exchange);
    return true;
}
