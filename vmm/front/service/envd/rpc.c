#include "vmm/front/service/envd/rpc.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"
#include "vmm/base/io.h"
#include "vmm/base/json_text.h"
#include "vmm/base/units.h"

enum {
    ENVELOPE_SIZE = 5,
    FLAG_END_OF_STREAM = 2,
    KEEPALIVE_SECONDS = 50,
    /* While more is ready, this much is gathered for one write. */
    BATCH_SIZE = 32 << 10,
};

static const char unary_type[] = "application/json";
static const char stream_type[] = "application/connect+json";
static const double longest_milliseconds = 1e13;

static void put_json(struct wire_writer *output, json_t *value)
{
    if (value)
        json_text_put(output, value, JSON_LAYOUT_LINE);
    json_decref(value);
}

static void put_envelope(struct wire_writer *output, uint8_t flags, json_t *message)
{
    wire_put_u8(output, flags);
    wire_put_u32(output, 0);
    size_t start = output->size;
    put_json(output, message);
    uint32_t size = htonl(output->size - start);
    memcpy(output->data + start - sizeof size, &size, sizeof size);
}

static json_t *describe_error(struct http_request *request, const struct error *error)
{
    return json_pack("{ss so}", "code", fault_of(error).name, "message",
                     http_error_text(request, error->message));
}

/* `error` is NULL after a success. */
static void end_stream(struct rpc *rpc, const struct error *error)
{
    put_envelope(&rpc->unsent, FLAG_END_OF_STREAM,
                 json_pack("{so*}", "error", error ? describe_error(rpc->request, error) : NULL));
    if (rpc->replying)
        http_write(rpc->request, rpc->unsent.data, rpc->unsent.size);
    else
        http_reply(rpc->request, 200, stream_type, rpc->unsent.data, rpc->unsent.size);
}

static void rpc_clear(struct rpc *rpc)
{
    body_close(&rpc->body);
    json_decref(rpc->message);
    sandbox_release(&rpc->sandbox);
    wire_writer_clear(&rpc->unsent);
}

void rpc_refuse(struct http_request *request, const struct error *error)
{
    if (!body_has_type(request, stream_type)) {
        http_reply_json(request, fault_of(error).status, describe_error(request, error));
        return;
    }
    scoped(rpc_clear) struct rpc rpc = {.request = request};
    end_stream(&rpc, error);
}

static bool too_large(struct error *error)
{
    return refusal(error, EMSGSIZE, "the message is larger than the limit of %s; send less",
                   units_format_size(RPC_MESSAGE_LIMIT).text);
}

static bool parse(struct rpc *rpc, const struct wire_writer *text, struct error *error)
{
    json_error_t problem;
    rpc->message =
        text->size ? json_loadb((const char *)text->data, text->size, 0, &problem) : json_object();
    /* The parser's own words would quote the message, which may hold a secret, into the log. */
    return json_is_object(rpc->message) ||
           refusal(error, EINVAL, "the message is not a JSON object, or holds a zero byte");
}

bool rpc_receive(struct rpc *rpc, struct error *error)
{
    json_decref(take_pointer(&rpc->message));
    scoped_writer struct wire_writer bytes = {0};
    if (!body_take(&rpc->body, ENVELOPE_SIZE, &bytes, error))
        return false;
    if (bytes.size == 0)
        return true;
    struct wire_reader envelope = wire_reader_of(bytes.data, bytes.size);
    uint8_t flags = wire_get_u8(&envelope);
    uint32_t size = ntohl(wire_get_u32(&envelope));
    if (flags != 0)
        return refusal(error, EOPNOTSUPP,
                       "a message with flags, such as a compressed one, is not implemented");
    if (size > RPC_MESSAGE_LIMIT)
        return too_large(error);
    bytes.size = 0;
    if (!body_take(&rpc->body, size, &bytes, error))
        return false;
    if (envelope.failed || bytes.size < size)
        return refusal(error, EINVAL, "the stream ends inside a message");
    return parse(rpc, &bytes, error);
}

static bool receive_first(struct rpc *rpc, struct error *error)
{
    if (!body_open(&rpc->body, rpc->request, error))
        return false;
    if (rpc->streams)
        return rpc_receive(rpc, error) &&
               (rpc->message || refusal(error, EINVAL, "the stream holds no message"));
    scoped_writer struct wire_writer text = {0};
    return body_take(&rpc->body, RPC_MESSAGE_LIMIT + 1, &text, error) &&
           (text.size > RPC_MESSAGE_LIMIT ? too_large(error) : parse(rpc, &text, error));
}

/* Python's client writes a fraction if it was given one. */
static bool read_duration(const struct http_request *request, const char *name, double unit,
                          uint64_t *milliseconds, struct error *error)
{
    const char *text = http_header(request, name) ?: "0";
    char *end;
    double value = strtod(text, &end) * unit;
    if (end == text || *end || !(value >= 0))
        return refusal(error, EINVAL, "%s must be a number that is not negative", name);
    *milliseconds = value > 0 ? (uint64_t)MAX(MIN(value, longest_milliseconds), 1) : 0;
    return true;
}

static bool read_headers(struct rpc *rpc, struct error *error)
{
    const char *type = rpc->streams ? stream_type : unary_type;
    if (!text_equal(http_method(rpc->request), "POST") || !body_has_type(rpc->request, type))
        return refusal(error, EOPNOTSUPP,
                       "only a POST of %s is implemented here; set the client to use JSON", type);
    uint64_t keepalive;
    if (!read_duration(rpc->request, "Connect-Timeout-Ms", 1, &rpc->timeout_milliseconds, error) ||
        !read_duration(rpc->request, "Keepalive-Ping-Interval", 1000, &keepalive, error))
        return false;
    rpc->keepalive_milliseconds =
        keepalive ? (int64_t)MAX(keepalive, 1000) : KEEPALIVE_SECONDS * 1000;
    if (rpc->timeout_milliseconds > 0)
        rpc->deadline = clock_milliseconds() + (int64_t)rpc->timeout_milliseconds;
    return true;
}

void rpc_serve(const struct rpc_method *method, struct http_request *request, struct lease *lease,
               const char *user)
{
    scoped(rpc_clear) struct rpc rpc = {
        .request = request,
        .user = user,
        .deadline = INT64_MAX,
        .streams = method->streams,
    };
    struct error error;
    bool served = read_headers(&rpc, &error) && receive_first(&rpc, &error) &&
                  (rpc.sandbox = fault_open_sandbox(lease, &error)) && method->serve(&rpc, &error);
    if (rpc.streams && (served || rpc.replying || rpc.unsent.size > 0))
        end_stream(&rpc, served ? NULL : &error);
    else if (served)
        http_reply(request, 200, unary_type, rpc.unsent.data, rpc.unsent.size);
    else
        rpc_refuse(request, &error);
}

bool rpc_unpack(json_t *value, struct error *error, const char *format, ...)
{
    scoped_json json_t *empty = json_object();
    json_error_t problem;
    va_list arguments;
    va_start(arguments, format);
    int status = json_vunpack_ex(value ?: empty, &problem, 0, format, arguments);
    va_end(arguments);
    return status == 0 || refusal(error, EINVAL, "the message is not valid: %s", problem.text);
}

json_t *rpc_member(json_t *object, const char *camel_case, const char *snake_case)
{
    return json_object_get(object, camel_case) ?: json_object_get(object, snake_case);
}

bool rpc_send(struct rpc *rpc, json_t *message)
{
    if (rpc->streams)
        put_envelope(&rpc->unsent, 0, message);
    else
        put_json(&rpc->unsent, message);
    return true;
}

static bool client_left(struct error *error)
{
    return refusal(error, EPIPE, "the client left, or the service is stopping");
}

static bool flush(struct rpc *rpc, struct error *error)
{
    if (!rpc->replying)
        http_reply_stream(rpc->request, 200, stream_type, HTTP_LENGTH_UNKNOWN);
    rpc->replying = true;
    bool written = http_write(rpc->request, rpc->unsent.data, rpc->unsent.size);
    rpc->unsent.size = 0;
    return written || client_left(error);
}

bool rpc_wait(struct rpc *rpc, int fd, json_t *keepalive, struct error *error)
{
    for (int64_t left; (left = rpc->deadline - clock_milliseconds()) > 0;) {
        if (rpc->unsent.size < BATCH_SIZE && io_wait(fd, POLLIN, 0))
            return true;
        if (!flush(rpc, error))
            return false;
        struct pollfd watched[] = {{.fd = fd, .events = POLLIN},
                                   {.fd = http_client_socket(rpc->request), .events = POLLRDHUP}};
        int64_t wait = MIN(MIN(left, rpc->keepalive_milliseconds), INT_MAX);
        if (poll(watched, ARRAY_LENGTH(watched), (int)wait) == 0 && wait < left)
            rpc_send(rpc, json_incref(keepalive));
        if (watched[1].revents)
            return client_left(error);
        if (watched[0].revents)
            return true;
    }
    return refusal(error, ETIMEDOUT, "the call has used up its time");
}

void rpc_list_clear(struct rpc_list *list)
{
    wire_writer_clear(&list->text);
}

bool rpc_list_add(struct rpc_list *list, json_t *item)
{
    list->too_long = list->text.size > RPC_LIST_LIMIT;
    if (list->too_long) {
        json_decref(item);
        return false;
    }
    if (list->text.size > 0)
        wire_put_u8(&list->text, ',');
    put_json(&list->text, item);
    return true;
}

bool rpc_send_list(struct rpc *rpc, const char *member, const struct rpc_list *list,
                   struct error *error)
{
    if (list->too_long)
        return refusal(error, EMSGSIZE, "the list is longer than the limit of %s; ask for less",
                       units_format_size(RPC_LIST_LIMIT).text);
    /* An empty list, opened up to take the items. */
    const size_t closing = strlen("]}");
    put_json(&rpc->unsent, json_pack("{s[]}", member));
    rpc->unsent.size -= closing;
    wire_put_raw(&rpc->unsent, list->text.data, list->text.size);
    wire_put_raw(&rpc->unsent, "]}", closing);
    return true;
}
