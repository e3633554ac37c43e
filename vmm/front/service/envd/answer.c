#include "vmm/front/service/envd/answer.h"

#include <string.h>

enum {
    SWITCHING_PROTOCOLS = 101,
    /* What on_headers_complete may return. */
    EXPECT_BODY = 0,
    EXPECT_NO_BODY = 1,
    EXPECT_OTHER_PROTOCOL = 2,
};

void answer_open(struct answer *answer, bool bodiless)
{
    *answer = (struct answer){.bodiless = bodiless};
    http_parser_init(&answer->parser, HTTP_RESPONSE);
    answer->parser.data = answer;
}

void answer_close(struct answer *answer)
{
    wire_writer_clear(&answer->text);
    wire_writer_clear(&answer->body);
    text_list_clear(&answer->headers);
}

static void end_text(struct answer *answer)
{
    wire_put_u8(&answer->text, '\0');
    text_list_add(&answer->headers, (const char *)answer->text.data);
    answer->text.size = 0;
}

static int take_text(struct answer *answer, bool is_value, const char *bytes, size_t size)
{
    /* Trailers are dropped. */
    if (answer->has_head)
        return 0;
    if (answer->in_value != is_value)
        end_text(answer);
    answer->in_value = is_value;
    wire_put_raw(&answer->text, bytes, size);
    return memchr(bytes, '\r', size) || memchr(bytes, '\n', size) || memchr(bytes, '\0', size);
}

static int take_name(http_parser *parser, const char *bytes, size_t size)
{
    return take_text(parser->data, false, bytes, size);
}

static int take_value(http_parser *parser, const char *bytes, size_t size)
{
    return take_text(parser->data, true, bytes, size);
}

static int end_head(http_parser *parser)
{
    struct answer *answer = parser->data;
    if (answer->in_value)
        end_text(answer);
    answer->in_value = false;
    answer->status = parser->status_code;
    if (answer->status < 100 || answer->status > 599)
        return -1;
    if (answer->status < 200 && answer->status != SWITCHING_PROTOCOLS) {
        text_list_clear(&answer->headers);
        return EXPECT_NO_BODY;
    }
    answer->has_head = true;
    answer->length = parser->flags & F_CHUNKED ? UINT64_MAX : parser->content_length;
    if (answer->status == SWITCHING_PROTOCOLS)
        return EXPECT_OTHER_PROTOCOL;
    bool empty = answer->bodiless || answer->status == 204 || answer->status == 304;
    return empty ? EXPECT_NO_BODY : EXPECT_BODY;
}

static int take_body(http_parser *parser, const char *bytes, size_t size)
{
    struct answer *answer = parser->data;
    wire_put_raw(&answer->body, bytes, size);
    return 0;
}

static int end_message(http_parser *parser)
{
    struct answer *answer = parser->data;
    answer->complete = answer->has_head;
    /* Whatever follows is no part of it. */
    if (answer->complete)
        http_parser_pause(parser, true);
    return 0;
}

bool answer_parse(struct answer *answer, const char *bytes, size_t size)
{
    static const http_parser_settings settings = {
        .on_header_field = take_name,
        .on_header_value = take_value,
        .on_headers_complete = end_head,
        .on_body = take_body,
        .on_message_complete = end_message,
    };
    /* The head gets no more than its limit, whatever comes with it. */
    size_t allowed = ANSWER_HEAD_LIMIT - answer->head_size;
    if (!answer->has_head && size > allowed)
        return allowed > 0 && answer_parse(answer, bytes, allowed) &&
               answer_parse(answer, bytes + allowed, size - allowed);
    answer->head_size += answer->has_head ? 0 : size;
    size_t parsed =
        answer->complete ? 0 : http_parser_execute(&answer->parser, &settings, bytes, size);
    if (answer->complete && answer->status == SWITCHING_PROTOCOLS)
        wire_put_raw(&answer->body, bytes + parsed, size - parsed);
    return answer->complete ||
           (size > 0 && parsed == size && HTTP_PARSER_ERRNO(&answer->parser) == HPE_OK);
}
