/*
 * E2B's data plane, between a hostile client and a hostile guest: the Connect protocol, gzip,
 * multipart forms, downloads and the guest's own HTTP. Every request must get one well-formed
 * reply, and the same one however its body is cut up.
 *
 * The input stands in for libmicrohttpd and for the guest, so nothing listens or connects.
 *
 * Covers: vmm/front/service/envd/answer.c vmm/front/service/envd/body.c
 * vmm/front/service/envd/download.c vmm/front/service/envd/encoding.c
 * vmm/front/service/envd/faults.c vmm/front/service/envd/filesystem.c
 * vmm/front/service/envd/multipart.c vmm/front/service/envd/ports.c
 * vmm/front/service/envd/process.c vmm/front/service/envd/rpc.c vmm/front/service/envd/upload.c
 */
#include <arpa/inet.h>
#include <string.h>
#include <sys/param.h>

#include "tests/fuzz/front/service/peers.h"
#include "tests/fuzz/tools.h"
#include "vmm/front/service/envd/contents.h"
#include "vmm/front/service/envd/ports.h"
#include "vmm/front/service/envd/services.h"
#include "vmm/host/sandbox/sandbox.h"

enum {
    OPTION_GZIP = 1, /* compress the body for the input */
    OPTION_CUT = 2,  /* the client goes instead of ending its body */
    OPTION_SLOW_GUEST = 4,
    STEP_LIMIT = 256, /* pieces that a body is cut into */
    ENVELOPE_END = 2,
};

static void compress_body(struct wire_reader plain, struct wire_writer *compressed)
{
    z_stream deflater = {.next_in = (uint8_t *)plain.data, .avail_in = plain.size};
    fuzz_require(deflateInit2(&deflater, 1, Z_DEFLATED, 9 + 16, 1, Z_DEFAULT_STRATEGY) == Z_OK);
    deflater.avail_out = deflateBound(&deflater, plain.size);
    deflater.next_out = wire_extend(compressed, deflater.avail_out);
    fuzz_require(deflate(&deflater, Z_FINISH) == Z_STREAM_END);
    compressed->size -= deflater.avail_out;
    deflateEnd(&deflater);
}

static const struct rpc_method *find_method(const char *path)
{
    const struct rpc_method *const tables[] = {process_methods, filesystem_methods};
    for (size_t index = 0; index < ARRAY_LENGTH(tables); index++) {
        for (const struct rpc_method *method = tables[index]; method->path; method++) {
            if (text_equal(strrchr(method->path, '/') + 1, path))
                return method;
        }
    }
    return NULL;
}

/* Whether it is an object that tells of no error. */
static bool check_message(const void *text, size_t size)
{
    scoped_json json_t *message = json_loadb(text, size, 0, NULL);
    fuzz_require(json_is_object(message));
    return !json_object_get(message, "error") && !json_object_get(message, "code");
}

static bool check_envelopes(const struct wire_writer *reply)
{
    for (struct wire_reader rest = wire_reader_of(reply->data, reply->size);;) {
        uint8_t flags = wire_get_u8(&rest);
        uint32_t size = ntohl(wire_get_u32(&rest));
        fuzz_require(!rest.failed && size <= rest.size);
        bool served = check_message(rest.data, size);
        rest = wire_reader_of(rest.data + size, rest.size - size);
        fuzz_require(flags == (rest.size == 0 ? ENVELOPE_END : 0));
        if (flags == ENVELOPE_END)
            return served;
    }
}

static bool call(const struct rpc_method *method, struct peers *peers)
{
    struct http_request *request = &peers->request;
    rpc_serve(method, request, NULL, NULL);
    if (text_list_contains(&request->headers, "application/connect+json"))
        return check_envelopes(&request->body);
    bool served = check_message(request->body.data, request->body.size);
    fuzz_require(served == (request->status == 200));
    return served;
}

/* A guest's server must not be able to add a line to the reply, or to say where it ends. */
static void check_headers(const struct text_list *headers)
{
    for (size_t index = 0; index < headers->count; index++) {
        const char *text = headers->items[index];
        fuzz_require(!strpbrk(text, "\r\n"));
        fuzz_require(index % 2 == 1 ||
                     (*text && !strpbrk(text, ": \t") && strcasecmp(text, "Content-Length") != 0 &&
                      strcasecmp(text, "Transfer-Encoding") != 0));
    }
}

/* A target is a method's name, "port", or the path of a file. */
static bool serve(struct peers *peers)
{
    struct http_request *request = &peers->request;
    const struct rpc_method *method = find_method(request->target);
    if (method)
        return call(method, peers);
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    const struct guest_place place = services_place(request->target, NULL);
    struct error error;
    bool uploads = text_equal(request->method, "POST");
    bool served =
        text_equal(request->target, "port")
            ? ports_forward(request, NULL, 80, &error)
            : (uploads ? contents_upload : contents_download)(request, &sandbox, &place, &error);
    fuzz_require(served == (request->status != 0));
    if (!served)
        fault_reply(request, &error);
    check_headers(&request->headers);
    return served;
}

static bool exchange(struct peers *peers, struct wire_reader input, bool at_once)
{
    uint8_t options = wire_get_u8(&input);
    size_t step = wire_get_u16(&input);
    peers->request.method = wire_get_text(&input);
    peers->request.target = text_copy(wire_get_text(&input));
    peers->headers = wire_get_bytes(&input);
    peers->body = wire_get_bytes(&input);
    peers->connections = input;
    peers->cut = options & OPTION_CUT;
    peers->slow_guest = options & OPTION_SLOW_GUEST;
    scoped_writer struct wire_writer compressed = {0};
    if (options & OPTION_GZIP) {
        compress_body(peers->body, &compressed);
        peers->body = wire_reader_of(compressed.data, compressed.size);
    }
    peers->step = at_once ? SIZE_MAX : MAX(step, peers->body.size / STEP_LIMIT + 1);
    peers_begin(peers);
    bool served = serve(peers);
    peers_end(peers);
    fuzz_require(peers->request.status >= 100 && peers->request.status <= 599);
    return served;
}

static bool exchange_twice(struct wire_reader input)
{
    scoped(peers_clear) struct peers whole = {0}, pieces = {0};
    bool served = exchange(&whole, input, true);
    /* A guest's own server may answer before it has been sent everything. */
    if (whole.body_used && !text_equal(whole.request.target, "port")) {
        bool served_in_pieces = exchange(&pieces, input, false);
        /* Damaged gzip may yield a whole form before the damage is met. */
        bool gzip = peers_header(&whole, "Content-Encoding");
        fuzz_require(served == served_in_pieces || gzip);
        if (served && served_in_pieces) {
            fuzz_require(tools_equal(&whole.written, &pieces.written));
            fuzz_require(tools_equal(&whole.request.body, &pieces.request.body) ||
                         text_equal(whole.request.target, "CreateWatcher"));
        }
    }
    return served;
}

void fuzz_seed(struct fuzz_seeds *seeds)
{
    notation_add_seeds(seeds, "front/service/fuzz_connect", exchange_twice);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    notation_try(exchange_twice, data, size);
}
