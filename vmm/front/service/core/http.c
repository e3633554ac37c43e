#include "vmm/front/service/core/http.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/document.h"
#include "vmm/base/io.h"
#include "vmm/base/json_text.h"
#include "vmm/base/units.h"
#include "vmm/front/service/core/http_exchange.h"

const char *http_method(const struct http_request *request)
{
    return request->method;
}

const char *http_path(const struct http_request *request)
{
    return request->path;
}

const char *http_target(const struct http_request *request)
{
    return request->target;
}

const char *http_header(const struct http_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const char *http_query(const struct http_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
}

struct visit {
    http_visitor *visit;
    void *context;
};

static enum MHD_Result visit_one(void *context, enum MHD_ValueKind kind, const char *name,
                                 const char *value)
{
    (void)kind;
    const struct visit *visit = context;
    visit->visit(visit->context, name, value ?: "");
    return MHD_YES;
}

void http_visit_headers(const struct http_request *request, http_visitor *visit, void *context)
{
    MHD_get_connection_values(request->connection, MHD_HEADER_KIND, visit_one,
                              &(struct visit){visit, context});
}

void http_visit_query(const struct http_request *request, http_visitor *visit, void *context)
{
    MHD_get_connection_values(request->connection, MHD_GET_ARGUMENT_KIND, visit_one,
                              &(struct visit){visit, context});
}

uint64_t http_declared_length(const struct http_request *request)
{
    return strtoull(http_header(request, "Content-Length") ?: "0", NULL, 10);
}

ssize_t http_read(struct http_request *request, void *buffer, size_t size)
{
    if (request->status != 0)
        return -1;
    request->input_wanted = true;
    while (request->input.size == 0 && !request->input_ended && !request->broken)
        coroutine_yield(request->handler);
    if (request->input.size == 0)
        return request->input_ended ? 0 : -1;
    size = MIN(size, request->input.size);
    wire_get_raw(&request->input, buffer, size);
    return (ssize_t)size;
}

static bool http_read_all(struct http_request *request, size_t limit, struct wire_writer *body)
{
    bool too_large = http_declared_length(request) > limit;
    while (!too_large) {
        char piece[4096];
        ssize_t size = http_read(request, piece, sizeof piece);
        if (size < 0)
            http_reply_error(request, MHD_HTTP_BAD_REQUEST, "the body was cut short");
        if (size <= 0)
            return size == 0;
        wire_put_raw(body, piece, size);
        too_large = body->size > limit;
    }
    request->input_wanted = false;
    http_reply_error(request, MHD_HTTP_CONTENT_TOO_LARGE,
                     "the body is larger than the limit of %s; send less",
                     units_format_size(limit).text);
    return false;
}

json_t *http_read_object(struct http_request *request)
{
    scoped_writer struct wire_writer body = {0};
    if (!http_read_all(request, request->body_limit, &body))
        return NULL;
    if (body.size == 0)
        return json_object();
    json_error_t problem;
    scoped_json json_t *object = json_loadb((char *)body.data, body.size, 0, &problem);
    if (json_is_object(object))
        return take_pointer(&object);
    /* The parser's own words would quote the body, which may hold a secret, into the log. */
    if (object)
        http_reply_error(request, MHD_HTTP_BAD_REQUEST, "the body must be a JSON object");
    else
        http_reply_error(request, MHD_HTTP_BAD_REQUEST, "the body is not valid JSON at byte %d",
                         problem.position);
    return NULL;
}

void http_add_header(struct http_request *request, const char *name, const char *value)
{
    text_list_add(&request->headers, name);
    text_list_add(&request->headers, value);
}

static bool begin_reply(struct http_request *request, unsigned status, const char *type)
{
    if (request->status != 0)
        return false;
    request->status = status;
    if (type)
        http_add_header(request, "Content-Type", type);
    return true;
}

void http_reply(struct http_request *request, unsigned status, const char *type, const void *bytes,
                size_t size)
{
    if (begin_reply(request, status, type) && size > 0)
        wire_put_raw(&request->body, bytes, size);
}

void http_reply_json(struct http_request *request, unsigned status, json_t *value)
{
    if (!value) {
        http_reply(request, MHD_HTTP_INTERNAL_SERVER_ERROR, NULL, NULL, 0);
        return;
    }
    scoped_writer struct wire_writer text = {0};
    json_text_put(&text, value, JSON_LAYOUT_LINE);
    json_decref(value);
    http_reply(request, status, "application/json", text.data, text.size);
}

struct concealment *http_concealment(struct http_request *request)
{
    return &request->concealment;
}

json_t *http_error_text(struct http_request *request, const char *message)
{
    http_note(request, "error", message);
    scoped_free char *concealed = concealment_apply(&request->concealment, message);
    scoped_free char *printable = text_printable(concealed, strlen(concealed), true);
    return json_string(printable);
}

void http_reply_error(struct http_request *request, unsigned status, const char *format, ...)
{
    char message[sizeof(struct error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    http_reply_json(
        request, status,
        json_pack("{si so}", "code", status, "message", http_error_text(request, message)));
}

void http_reply_stream(struct http_request *request, unsigned status, const char *type,
                       uint64_t length)
{
    if (!begin_reply(request, status, type))
        return;
    request->streams = true;
    request->stream_length = length;
    if (!request->broken)
        coroutine_yield(request->handler);
}

bool http_write(struct http_request *request, const void *bytes, size_t size)
{
    if (!request->streams)
        return false;
    request->output = wire_reader_of(bytes, size);
    while (request->output.size > 0 && !request->broken)
        coroutine_yield(request->handler);
    bool taken = request->output.size == 0;
    request->output.size = 0;
    return taken;
}

void http_abort(struct http_request *request)
{
    request->broken = true;
}

void http_upgrade(struct http_request *request, http_relay *relay, void *context)
{
    begin_reply(request, MHD_HTTP_SWITCHING_PROTOCOLS, NULL);
    request->relay = relay;
    request->relay_context = context;
}

int http_client_socket(const struct http_request *request)
{
    return MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
        ->connect_fd;
}

bool http_client_has_gone(const struct http_request *request)
{
    return request->broken || io_wait(http_client_socket(request), POLLRDHUP, 0);
}

void http_note(struct http_request *request, const char *name, const char *value)
{
    if (value)
        json_object_set_new(request->notes, name, document_escaped_text(value));
}
