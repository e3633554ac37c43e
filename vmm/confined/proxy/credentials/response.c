#include "vmm/confined/proxy/credentials/response.h"

#include <inttypes.h>
#include <string.h>

#include "vmm/base/cleanup.h"

enum {
    LENGTH_DIGITS_LIMIT = 18
};

static void put(struct wire_writer *output, const char *text)
{
    wire_put_raw(output, text, strlen(text));
}

void response_clear(struct response *response)
{
    free_pointer(&response->status_line);
    headers_clear(&response->headers);
}

static bool refuse_answer(struct refusal *refusal, const char *what)
{
    return refuse(refusal, HTTP_STATUS_BAD_GATEWAY,
                  "the host's answer %s, so it cannot be checked for secrets", what);
}

static bool is_absent_or(const struct headers *headers, const char *name, const char *value)
{
    size_t count = headers_count(headers, name);
    return count == 0 || (count == 1 && strcasecmp(headers_find(headers, name), value) == 0);
}

static bool is_encoded(const struct response *response)
{
    return !is_absent_or(&response->headers, "Content-Encoding", "identity");
}

/* Masking keeps the size of a body, but decoding does not. */
static bool find_size(const struct response *response, uint64_t *size)
{
    const struct headers *headers = &response->headers;
    const char *text = headers_find(headers, "Content-Length");
    if (headers_count(headers, "Content-Length") != 1 || is_encoded(response) ||
        headers_find(headers, "Transfer-Encoding") || !text[0] ||
        text[strspn(text, "0123456789")] || strlen(text) > LENGTH_DIGITS_LIMIT)
        return false;
    *size = strtoull(text, NULL, 10);
    return true;
}

/* Chooses it, and appends the headers that announce it. */
static void put_framing(struct response *response, struct wire_writer *head)
{
    const struct request *request = response->request;
    bool sized = find_size(response, &response->remaining);
    if (text_equal(request->method, "HEAD") || response->status == HTTP_STATUS_NO_CONTENT ||
        response->status == HTTP_STATUS_NOT_MODIFIED)
        response->framing = RESPONSE_EMPTY;
    else if (sized)
        response->framing = RESPONSE_SIZED;
    else
        response->framing = request->is_old ? RESPONSE_UNTIL_CLOSED : RESPONSE_CHUNKED;

    if (sized && response->status != HTTP_STATUS_NO_CONTENT) {
        scoped_free char *line =
            text_format("Content-Length: %" PRIu64 "\r\n", response->remaining);
        put(head, line);
    }
    if (response->framing == RESPONSE_CHUNKED)
        put(head, "Transfer-Encoding: chunked\r\n");
    /* After an early answer the host may never take the rest of the request. */
    response->keep_alive = request->keep_alive && request->complete;
    if (!response->keep_alive)
        put(head, "Connection: close\r\n");
}

static bool send_head(struct response *response, bool final)
{
    /* These would promise what the guest cannot have: codings, ranges and other protocols. */
    static const char *const dropped[] = {"Content-Encoding", "Accept-Ranges", "Alt-Svc", NULL};
    scoped_writer struct wire_writer theirs = {0};
    put(&theirs, response->status_line);
    put(&theirs, "\r\n");
    for (size_t index = 0; index < response->headers.count; index++) {
        const struct header *header = &response->headers.items[index];
        if (header_is_local(header) || header_is_among(header, dropped))
            continue;
        scoped_free char *line = text_format("%s: %s\r\n", header->name, header->value);
        put(&theirs, line);
    }
    scoped_writer struct wire_writer head = {0};
    put(&head, "HTTP/1.1 ");
    mask_feed(response->mask, theirs.data, theirs.size, &head);
    mask_finish(response->mask, &head);
    if (final)
        put_framing(response, &head);
    put(&head, "\r\n");
    response->started = final;
    return channel_send(response->channel, head.data, head.size);
}

static bool end_head(struct response *response, struct refusal *refusal)
{
    if (response->status == HTTP_STATUS_SWITCHING_PROTOCOLS)
        return refuse_answer(refusal, "switches protocols");
    if (response->status == HTTP_STATUS_PARTIAL_CONTENT)
        return refuse_answer(refusal, "is a range of a larger one");
    if (!is_absent_or(&response->headers, "Transfer-Encoding", "chunked"))
        return refuse_answer(refusal, "has an unknown transfer coding");
    if (response->status >= HTTP_STATUS_OK)
        return send_head(response, true);
    /* The guest has had its 100 Continue from us. */
    bool passed = response->status == HTTP_STATUS_CONTINUE || response->request->is_old ||
                  send_head(response, false);
    response_clear(response);
    return passed;
}

static bool take_status_line(struct response *response, const char *line, size_t size)
{
    const char *space = memchr(line, ' ', size);
    if (!space)
        return false;
    response->status_line = text_format("%.*s", (int)(line + size - space - 1), space + 1);
    response->status = strtoul(response->status_line, NULL, 10);
    return strspn(response->status_line, "0123456789") == 3 &&
           response->status >= HTTP_STATUS_CONTINUE && !strchr(response->status_line, '\r');
}

bool response_take_line(struct response *response, const char *line, size_t size,
                        struct refusal *refusal)
{
    /* A trailer. */
    if (response->started)
        return true;
    response->head_size += size;
    if (response->head_size > HEADERS_SIZE_LIMIT)
        return refuse_answer(refusal, "has too many bytes of headers");
    while (size > 0 && (line[size - 1] == '\n' || line[size - 1] == '\r'))
        size--;
    if (!response->status_line)
        return take_status_line(response, line, size) || refuse_answer(refusal, "is malformed");
    if (size == 0)
        return end_head(response, refusal);
    const char *colon = memchr(line, ':', size);
    return (colon && headers_add(&response->headers, line, colon - line, colon + 1,
                                 line + size - colon - 1)) ||
           refuse_answer(refusal, "has a malformed header, or too many");
}

static bool send_piece(struct response *response, const struct wire_writer *piece)
{
    if (response->framing != RESPONSE_CHUNKED || piece->size == 0)
        return channel_send(response->channel, piece->data, piece->size);
    scoped_free char *size = text_format("%zx\r\n", piece->size);
    scoped_writer struct wire_writer chunk = {0};
    put(&chunk, size);
    wire_put_raw(&chunk, piece->data, piece->size);
    put(&chunk, "\r\n");
    return channel_send(response->channel, chunk.data, chunk.size);
}

bool response_take_body(struct response *response, const void *bytes, size_t size)
{
    if (!response->started || response->framing == RESPONSE_EMPTY)
        return size == 0;
    if (response->framing == RESPONSE_SIZED &&
        __builtin_sub_overflow(response->remaining, size, &response->remaining))
        return false;
    scoped_writer struct wire_writer piece = {0};
    mask_feed(response->mask, bytes, size, &piece);
    if (response->framing == RESPONSE_SIZED && response->remaining == 0)
        mask_finish(response->mask, &piece);
    return send_piece(response, &piece);
}

bool response_finish(struct response *response)
{
    static const char last_chunk[] = "0\r\n\r\n";
    if (!response->started || (response->framing == RESPONSE_SIZED && response->remaining > 0))
        return false;
    scoped_writer struct wire_writer rest = {0};
    mask_finish(response->mask, &rest);
    return send_piece(response, &rest) &&
           (response->framing != RESPONSE_CHUNKED ||
            channel_send(response->channel, last_chunk, strlen(last_chunk)));
}

bool response_refuse(struct channel *channel, const struct request *request,
                     const struct refusal *refusal)
{
    const char *message = refusal->reason.message;
    scoped_free char *reason = text_printable(message, strlen(message), false);
    scoped_free char *body = text_format("cordon: %s\n", reason);
    scoped_free char *answer =
        text_format("HTTP/1.1 %u %s\r\nContent-Type: text/plain; charset=utf-8\r\n"
                    "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
                    refusal->status, http_status_str(refusal->status), strlen(body),
                    text_equal(request->method, "HEAD") ? "" : body);
    return channel_send(channel, answer, strlen(answer));
}
