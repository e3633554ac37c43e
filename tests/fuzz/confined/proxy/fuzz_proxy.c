/*
 * What the proxy parses: the server name (hello.c), and where a host has secrets, the guest's
 * request and the host's answer. A value must go upstream only as its rule allows, and must never
 * show towards the guest, in any spelling and however the answer is cut up or broken off.
 *
 * The input plays libcurl's part, and TLS is left out, so nothing is connected to.
 *
 * Covers: vmm/confined/proxy/client_hello.c vmm/confined/proxy/opening.c
 * vmm/confined/proxy/credentials/grant.c vmm/confined/proxy/credentials/headers.c
 * vmm/confined/proxy/credentials/mask.c vmm/confined/proxy/credentials/request.c
 * vmm/confined/proxy/credentials/response.c vmm/confined/proxy/credentials/target.c
 */
#include <string.h>
#include <sys/param.h>

#include "tests/fuzz/confined/proxy/hello.h"
#include "tests/fuzz/tools.h"
#include "vmm/base/crypto/base64.h"
#include "vmm/confined/proxy/credentials/grant.h"
#include "vmm/confined/proxy/credentials/response.h"
#include "vmm/shared/network/placeholder.h"

#define OPEN_VALUE "dummy-Value/0123456789+abc?>~"
#define NARROW_VALUE "pass \"phrase\" of\\2"

enum {
    /* In the input, this and the next byte stand for a text that it cannot know. */
    MARKER = 0xff,
    ANSWER_LIMIT = 96 << 10,
    STEP_LIMIT = 256, /* pieces that one stream is cut into */
    OPEN_SPELLINGS = 10,
};

/* Written out, so as not to depend on the code under test. */
static const char *const spellings[] = {
    OPEN_VALUE,
    "dummy-Value\\/0123456789+abc?>~",
    "dummy-Value%2F0123456789%2Babc%3F%3E~",
    "dummy-Value/0123456789%2Babc%3F%3E~",
    "ZHVtbXktVmFsdWUvMDEyMzQ1Njc4OSthYmM/Pn",
    "ZHVtbXktVmFsdWUvMDEyMzQ1Njc4OSthYmM_Pn",
    "R1bW15LVZhbHVlLzAxMjM0NTY3ODkrYWJjPz5+",
    "R1bW15LVZhbHVlLzAxMjM0NTY3ODkrYWJjPz5-",
    "kdW1teS1WYWx1ZS8wMTIzNDU2Nzg5K2FiYz8+f",
    "kdW1teS1WYWx1ZS8wMTIzNDU2Nzg5K2FiYz8-f",
    [OPEN_SPELLINGS] = NARROW_VALUE,
    "pass \\\"phrase\\\" of\\\\2",
    "pass%20%22phrase%22%20of%5C2",
    "cGFzcyAicGhyYXNlIiBvZlwy",
    "Bhc3MgInBocmFzZSIgb2ZcM",
    "wYXNzICJwaHJhc2UiIG9mXD",
};

struct exchange {
    struct secret_rule rules[2];
    struct credential secrets[2];
    size_t spelling_count; /* of the secrets that this destination has */
    struct wire_writer asked;
    struct request request;
    struct grant grant;
    struct channel channel; /* its `input` collects what is sent to the guest */
    struct response response;
    struct refusal refusal;
};

REPLACE(channel_send, collect);
bool collect(struct channel *channel, const void *bytes, size_t size)
{
    wire_put_raw(&channel->input, bytes, size);
    return true;
}

static void exchange_clear(struct exchange *exchange)
{
    for (size_t index = 0; index < ARRAY_LENGTH(exchange->secrets); index++) {
        free(exchange->secrets[index].placeholder);
        secret_rule_clear(&exchange->rules[index]);
    }
    wire_writer_clear(&exchange->asked);
    request_clear(&exchange->request);
    grant_clear(&exchange->grant);
    wire_writer_clear(&exchange->channel.input);
    response_clear(&exchange->response);
}

static void open_secrets(struct exchange *exchange)
{
    struct error error;
    fuzz_succeeds(secret_rule_parse("OPEN@a.test", &exchange->rules[0], &error) &&
                  secret_rule_parse("NARROW@a.test", &exchange->rules[1], &error));
    text_list_add(&exchange->rules[1].methods, "GET");
    text_list_add(&exchange->rules[1].paths, "/v1/**/*.json");
    for (size_t index = 0; index < ARRAY_LENGTH(exchange->secrets); index++)
        exchange->secrets[index] = (struct credential){
            &exchange->rules[index], index, secrets_placeholder(exchange->rules[index].variable)};
}

static char *fetch(void *context, size_t number, struct text_list *known, struct error *error)
{
    (void)context;
    (void)error;
    const char *value = number == 0 ? OPEN_VALUE : NARROW_VALUE;
    text_list_add(known, value);
    return text_copy(value);
}

static void expand(struct wire_reader input, const struct text_list *texts,
                   struct wire_writer *output)
{
    wire_extend(output, 0);
    while (input.size > 0 && output->size < ANSWER_LIMIT) {
        const uint8_t *marker = memchr(input.data, MARKER, input.size);
        size_t size = marker ? (size_t)(marker - input.data) : input.size;
        wire_get_raw(&input, wire_extend(output, size), size);
        if (wire_get_u8(&input) == MARKER) {
            const char *text = texts->items[wire_get_u8(&input) % texts->count];
            wire_put_raw(output, text, strlen(text));
        }
    }
}

/* A placeholder is 0 or 1, and 2 or 3 as the password of the Basic scheme. */
static void write_request(struct exchange *exchange, struct wire_reader input)
{
    scoped_text_list struct text_list texts = {0};
    for (size_t index = 0; index < 4; index++) {
        const char *placeholder = exchange->secrets[index % 2].placeholder;
        scoped_free char *pair = text_format("user:%s", placeholder);
        scoped_free char *encoded = base64_encode(pair, strlen(pair));
        text_list_add(&texts, index < 2 ? placeholder : encoded);
    }
    expand(input, &texts, &exchange->asked);
}

static bool read_request(struct exchange *exchange, size_t step)
{
    scoped_writer struct wire_writer arrived = {0};
    const struct wire_writer *asked = &exchange->asked;
    step = MAX(step, asked->size / STEP_LIMIT + 1);
    for (size_t done = 0; done < asked->size && !exchange->request.complete; done += step) {
        wire_put_raw(&arrived, asked->data + done, MIN(step, asked->size - done));
        if (!request_parse(&exchange->request, &arrived, &exchange->refusal))
            return false;
    }
    return exchange->request.has_head;
}

/* This is all that libcurl is given, and it writes what it is given. */
static void check_granted(const struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    const struct target *target = &exchange->grant.target;
    scoped_free char *line = text_format("%s%s", target->path, target->query);
    scoped_free char *enclosed = text_format("%s/", target->path);
    fuzz_require(line[0] == '/' && !strpbrk(line, " \r\n\t#"));
    fuzz_require(!strstr(enclosed, "/../") && !strstr(enclosed, "/./"));
    fuzz_require(!request->complete || request->body_size < 0 ||
                 request->body.size == (size_t)request->body_size);
    bool narrow = text_list_contains(&exchange->grant.used, "NARROW");
    for (size_t index = 0; index < request->headers.count; index++) {
        const struct header *header = &request->headers.items[index];
        fuzz_require(*header->name && !strpbrk(header->name, ": \t\r\n"));
        fuzz_require(!strpbrk(header->value, "\r\n"));
        fuzz_require(strcasecmp(header->name, "Host") != 0 ||
                     strncasecmp(header->value, "a.test", strlen("a.test")) == 0);
        fuzz_require(narrow || !strstr(header->value, NARROW_VALUE) ||
                     tools_contain(&exchange->asked, "phrase"));
    }
    fuzz_require(!narrow ||
                 (text_equal(request->method, "GET") && text_starts_with(target->path, "/v1/") &&
                  strstr(enclosed, ".json/") && !strcasestr(enclosed, "/..%2f")));
}

/* A spelling has its own number, and those above are the request's headers as the host got them. */
static void write_answer(const struct exchange *exchange, struct wire_reader input,
                         struct wire_writer *answer)
{
    scoped_text_list struct text_list texts = {0};
    for (size_t index = 0; index < ARRAY_LENGTH(spellings); index++)
        text_list_add(&texts, spellings[index]);
    for (size_t index = 0; index < exchange->request.headers.count; index++)
        text_list_add(&texts, exchange->request.headers.items[index].value);
    expand(input, &texts, answer);
}

static void remove_chunking(struct wire_reader chunks, bool whole, struct wire_writer *body)
{
    for (size_t size = 1; size > 0 && (whole || chunks.size > 0);) {
        const uint8_t *end = memmem(chunks.data, chunks.size, "\r\n", 2);
        fuzz_require(end);
        size = strtoul((const char *)chunks.data, NULL, 16);
        chunks = wire_reader_of(end + 2, chunks.size - (end + 2 - chunks.data));
        fuzz_require(size <= chunks.size && (whole || size > 0));
        wire_get_raw(&chunks, wire_extend(body, size), size);
        fuzz_require(wire_get_u16(&chunks) == ('\r' | '\n' << 8));
    }
    fuzz_require(wire_finished(&chunks));
}

/* Not one byte of a value may come through, even where the rest of it never follows. */
static void check_body(const struct exchange *exchange, struct wire_reader given,
                       struct wire_reader sent, bool whole)
{
    scoped_writer struct wire_writer body = {0};
    wire_extend(&body, 0);
    if (exchange->response.framing == RESPONSE_CHUNKED)
        remove_chunking(sent, whole, &body);
    else
        wire_put_raw(&body, sent.data, sent.size);
    fuzz_require(whole ? body.size == given.size : body.size <= given.size);
    for (size_t index = 0; index < body.size; index++)
        fuzz_require(body.data[index] == given.data[index] || body.data[index] == '*');
    for (size_t index = 0; index < exchange->spelling_count; index++) {
        size_t length = strlen(spellings[index]);
        for (const uint8_t *found = given.data;
             (found = memmem(found, given.data + given.size - found, spellings[index], length));
             found++) {
            for (size_t at = found - given.data; at < MIN(found - given.data + length, body.size);
                 at++)
                fuzz_require(body.data[at] == '*');
        }
    }
}

static bool pass_answer(struct exchange *exchange, struct wire_reader input, size_t step,
                        bool broken)
{
    struct response *response = &exchange->response;
    scoped_writer struct wire_writer answer = {0};
    write_answer(exchange, input, &answer);
    size_t done = 0;
    for (const uint8_t *end; !response->started; done = end + 1 - answer.data) {
        end = memchr(answer.data + done, '\n', answer.size - done);
        if (!end || !response_take_line(response, (const char *)answer.data + done,
                                        end + 1 - answer.data - done, &exchange->refusal))
            return false;
    }
    /* libcurl stops at the stated length. */
    if (response->framing == RESPONSE_SIZED)
        answer.size = MIN(answer.size, done + response->remaining);
    const struct wire_writer *sent = &exchange->channel.input;
    const struct wire_reader body = wire_reader_of(answer.data + done, answer.size - done);
    size_t head_size = sent->size;
    bool whole = true;
    for (step = MAX(step, body.size / STEP_LIMIT + 1); whole && done < answer.size; done += step)
        whole = response_take_body(response, answer.data + done, MIN(step, answer.size - done));
    whole = whole && !broken && response_finish(response);
    check_body(exchange, body, wire_reader_of(sent->data + head_size, sent->size - head_size),
               whole);
    return whole;
}

static void check_sent(const struct exchange *exchange)
{
    for (size_t index = 0; index < exchange->spelling_count; index++)
        fuzz_require(!tools_contain(&exchange->channel.input, spellings[index]));
}

static void refuse_request(struct exchange *exchange)
{
    if (exchange->response.started || exchange->refusal.status == 0)
        return;
    exchange->channel.input.size = 0;
    fuzz_require(response_refuse(&exchange->channel, &exchange->request, &exchange->refusal));
    /* A refusal may quote the guest, and the fuzzer learns the values from our comparisons. */
    const char *path = exchange->grant.target.path ?: "";
    for (size_t index = 0; index < exchange->spelling_count; index++)
        fuzz_require(!tools_contain(&exchange->channel.input, spellings[index]) ||
                     tools_contain(&exchange->asked, spellings[index]) ||
                     strstr(path, spellings[index]));
}

static bool try_exchange(struct wire_reader input, bool both_secrets, bool broken)
{
    scoped(exchange_clear) struct exchange exchange = {
        .spelling_count = both_secrets ? ARRAY_LENGTH(spellings) : OPEN_SPELLINGS,
        .response = {.channel = &exchange.channel,
                     .request = &exchange.request,
                     .mask = &exchange.grant.mask},
    };
    open_secrets(&exchange);
    request_open(&exchange.request);
    const struct destination destination = {
        "a.test",
        443,
        (struct credential *[]){&exchange.secrets[0], &exchange.secrets[1]},
        both_secrets ? 2 : 1,
        fetch,
        NULL};
    size_t step = wire_get_u16(&input);
    write_request(&exchange, wire_get_bytes(&input));
    bool granted =
        read_request(&exchange, step) &&
        grant_request(&exchange.grant, &destination, &exchange.request, &exchange.refusal);
    if (granted)
        check_granted(&exchange);
    bool answered = granted && pass_answer(&exchange, input, step, broken);
    check_sent(&exchange);
    refuse_request(&exchange);
    return answered;
}

static bool try_input(struct wire_reader input)
{
    uint8_t kind = wire_get_u8(&input);
    return kind == 0 ? hello_try(input) : try_exchange(input, kind & 2, kind & 4);
}

void fuzz_seed(struct fuzz_seeds *seeds)
{
    notation_add_seeds(seeds, "confined/proxy/fuzz_proxy", try_input);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    notation_try(try_input, data, size);
}
