#include "vmm/confined/proxy/credentials/request.h"

#include <strings.h>
#include <sys/param.h>

enum {
    CALLBACK_FAILED = -1
};

void request_open(struct request *request)
{
    *request = (struct request){.method = ""};
    http_parser_init(&request->parser, HTTP_REQUEST);
    request->parser.data = request;
}

void request_clear(struct request *request)
{
    wire_writer_clear(&request->target);
    headers_clear(&request->headers);
    wire_writer_clear(&request->body);
    wire_writer_clear(&request->name);
    wire_writer_clear(&request->value);
}

static bool end_header(struct request *request)
{
    if (!request->in_value)
        return true;
    bool added = headers_add(&request->headers, (char *)request->name.data, request->name.size,
                             (char *)request->value.data, request->value.size);
    request->name.size = 0;
    request->value.size = 0;
    request->in_value = false;
    return added;
}

static int take_target(http_parser *parser, const char *bytes, size_t size)
{
    struct request *request = parser->data;
    wire_put_raw(&request->target, bytes, size);
    return 0;
}

static int take_name(http_parser *parser, const char *bytes, size_t size)
{
    struct request *request = parser->data;
    if (request->has_head)
        return 0;
    if (!end_header(request))
        return CALLBACK_FAILED;
    wire_put_raw(&request->name, bytes, size);
    return 0;
}

static int take_value(http_parser *parser, const char *bytes, size_t size)
{
    struct request *request = parser->data;
    if (request->has_head)
        return 0;
    request->in_value = true;
    wire_put_raw(&request->value, bytes, size);
    return 0;
}

/* The parser alone would accept a coding under `chunked`, which the host would then not hear of. */
static bool has_plain_framing(const struct request *request)
{
    const struct headers *headers = &request->headers;
    const char *coding = headers_find(headers, "Transfer-Encoding");
    bool chunked = request->parser.flags & F_CHUNKED;
    size_t framings =
        headers_count(headers, "Transfer-Encoding") + headers_count(headers, "Content-Length");
    if (coding)
        return framings == 1 && chunked && !request->is_old && strcasecmp(coding, "chunked") == 0;
    return framings <= 1 && !chunked &&
           (framings == 0 || request->parser.content_length <= INT64_MAX);
}

static int end_head(http_parser *parser)
{
    struct request *request = parser->data;
    request->is_old = parser->http_minor == 0;
    if (!end_header(request) || parser->http_major != 1 || !has_plain_framing(request))
        return CALLBACK_FAILED;
    wire_put_u8(&request->target, '\0');
    request->method = http_method_str(parser->method);
    request->has_body = parser->flags & (F_CHUNKED | F_CONTENTLENGTH);
    if (request->has_body)
        request->body_size = parser->flags & F_CHUNKED ? -1 : (int64_t)parser->content_length;
    request->keep_alive = !request->is_old && http_should_keep_alive(parser);
    request->has_head = true;
    return 0;
}

static int take_body(http_parser *parser, const char *bytes, size_t size)
{
    struct request *request = parser->data;
    wire_put_raw(&request->body, bytes, size);
    return 0;
}

static int end_message(http_parser *parser)
{
    struct request *request = parser->data;
    request->complete = true;
    http_parser_pause(parser, true);
    return 0;
}

bool request_parse(struct request *request, struct wire_writer *input, struct refusal *refusal)
{
    static const http_parser_settings settings = {
        .on_url = take_target,
        .on_header_field = take_name,
        .on_header_value = take_value,
        .on_headers_complete = end_head,
        .on_body = take_body,
        .on_message_complete = end_message,
    };
    while (input->size > 0 && !request->complete) {
        size_t size = input->size;
        if (!request->has_head)
            size = MIN(size, HEADERS_SIZE_LIMIT - request->head_size);
        size = http_parser_execute(&request->parser, &settings, (char *)input->data, size);
        wire_consume(input, size);
        request->head_size += size;
        bool malformed = !request->complete && request->parser.http_errno != HPE_OK;
        if (!request->has_head && (request->head_size == HEADERS_SIZE_LIMIT ||
                                   (malformed && request->headers.count == HEADERS_COUNT_LIMIT)))
            return refuse(refusal, HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE,
                          "the request has more than %d headers or %d bytes of them; send fewer",
                          HEADERS_COUNT_LIMIT, HEADERS_SIZE_LIMIT);
        if (malformed)
            return refuse(refusal, HTTP_STATUS_BAD_REQUEST,
                          "the request is malformed or its length is ambiguous; only plain "
                          "HTTP/1.1 can go to a host that has a secret");
    }
    return true;
}
