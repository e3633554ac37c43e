#include "vmm/confined/proxy/credentials/upstream.h"

#include <openssl/err.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/clock.h"
#include "vmm/base/files.h"

enum {
    HASH_LENGTH = 8,
    CONNECT_SECONDS = 30,
    WAKE_MILLISECONDS = 1000,
    /* How far the guest may get ahead of the host. */
    READ_AHEAD_LIMIT = 128 << 10,
};

struct progress {
    const struct exchange *exchange;
    int64_t last_moved;
    bool awaiting_body; /* libcurl has been told to pause its upload */
    bool stopped;       /* by us, for the reason in the refusal */
};

/* OpenSSL would look in a directory, for a file named by a subject's hash, only when it had to. */
static void load_directory(X509_STORE *roots, const char *directory, const struct text_list *loaded)
{
    scoped_text_list struct text_list names = {0};
    struct error absent;
    files_list(directory, &names, &absent);
    for (size_t index = 0; index < names.count; index++) {
        const char *name = names.items[index];
        scoped_free char *hash = text_format("%.*s", (int)strspn(name, "0123456789abcdef"), name);
        scoped_free char *path = text_format("%s/%s", directory, name);
        if (strlen(hash) == HASH_LENGTH && name[HASH_LENGTH] == '.' &&
            !text_list_contains(loaded, hash))
            X509_STORE_load_file(roots, path);
    }
}

static void load_system_roots(X509_STORE *roots)
{
    X509_STORE_load_file(roots,
                         getenv(X509_get_default_cert_file_env()) ?: X509_get_default_cert_file());
    /* The directories mostly repeat that file, and parsing a certificate is slow. */
    scoped_text_list struct text_list loaded = {0};
    STACK_OF(X509) *certificates = X509_STORE_get1_all_certs(roots);
    for (int index = 0; index < sk_X509_num(certificates); index++) {
        scoped_free char *hash = text_format(
            "%0*lx", HASH_LENGTH, X509_subject_name_hash(sk_X509_value(certificates, index)));
        text_list_add(&loaded, hash);
    }
    sk_X509_pop_free(certificates, X509_free);
    scoped_free char *directories =
        text_copy(getenv(X509_get_default_cert_dir_env()) ?: X509_get_default_cert_dir());
    for (char *rest = directories; rest;)
        load_directory(roots, strsep(&rest, ":"), &loaded);
    ERR_clear_error();
}

X509_STORE *upstream_load_roots(const char *further_file, struct error *error)
{
    X509_STORE *roots = X509_STORE_new();
    if (roots)
        load_system_roots(roots);
    /* As libcurl does, so that a company's intermediate can be trusted without its root. */
    if (!roots || !X509_STORE_set_flags(roots, X509_V_FLAG_PARTIAL_CHAIN))
        error_set(error, "cannot load this machine's root certificates");
    else if (further_file && !X509_STORE_load_file(roots, further_file))
        error_set(error, "cannot load the roots in %s; name a file of PEM certificates",
                  further_file);
    else
        return roots;
    X509_STORE_free(roots);
    return NULL;
}

static void add_line(struct curl_slist **list, const char *line)
{
    *list = curl_slist_append(*list, line);
    if (!*list)
        abort();
}

void upstream_open(struct upstream *upstream, const struct credentials_connection *connection,
                   X509_STORE *roots)
{
    *upstream = (struct upstream){
        .connection = connection,
        .roots = roots,
        .pool = curl_multi_init(),
        .transfer = curl_easy_init(),
    };
    if (!upstream->pool || !upstream->transfer)
        abort();
    /* An address, so that libcurl resolves nothing. It is handed a connected socket instead. */
    add_line(&upstream->route, "::127.0.0.1:");
}

void upstream_close(struct upstream *upstream)
{
    curl_easy_cleanup(upstream->transfer);
    curl_multi_cleanup(upstream->pool);
    curl_slist_free_all(upstream->route);
}

static struct curl_slist *list_headers(const struct headers *headers)
{
    static const char *const dropped[] = {
        /* libcurl or the proxy has its own. */
        "Host", "Expect", "Accept-Encoding",
        /* A value fetched a few bytes at a time could not be masked. */
        "Range", "If-Range", "Request-Range",
        /* A front end may take these for the Host header. */
        "Forwarded", "X-Forwarded-Host", "X-Forwarded-Server", "X-Host", NULL};
    struct curl_slist *list = NULL;
    /* With nothing after the colon, libcurl leaves out a header that it would have added. */
    add_line(&list, "Expect:");
    if (!headers_find(headers, "Accept"))
        add_line(&list, "Accept:");
    for (size_t index = 0; index < headers->count; index++) {
        const struct header *header = &headers->items[index];
        if (header_is_local(header) || header_is_among(header, dropped))
            continue;
        scoped_free char *line =
            text_format("%s%s%s", header->name, header->value[0] ? ": " : ";", header->value);
        add_line(&list, line);
    }
    return list;
}

static CURLcode use_roots(CURL *transfer, void *tls_context, void *roots)
{
    (void)transfer;
    return SSL_CTX_set1_verify_cert_store(tls_context, roots) ? CURLE_OK : CURLE_SSL_CACERT_BADFILE;
}

static curl_socket_t take_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    (void)address;
    struct upstream *upstream = context;
    return upstream->connection->connect(upstream->connection->context, &upstream->unreachable);
}

static int skip_connecting(void *context, curl_socket_t socket, curlsocktype purpose)
{
    (void)context;
    (void)socket;
    (void)purpose;
    return CURL_SOCKOPT_ALREADY_CONNECTED;
}

static size_t give_body(char *buffer, size_t size, size_t count, void *context)
{
    struct progress *progress = context;
    struct request *request = progress->exchange->request;
    size_t given = MIN(size * count, request->body.size);
    if (given == 0) {
        progress->awaiting_body = !request->complete;
        return request->complete ? 0 : CURL_READFUNC_PAUSE;
    }
    memcpy(buffer, request->body.data, given);
    wire_consume(&request->body, given);
    progress->last_moved = clock_milliseconds();
    return given;
}

static size_t take_line(char *line, size_t size, size_t count, void *context)
{
    struct progress *progress = context;
    const struct exchange *exchange = progress->exchange;
    bool had_started = exchange->response->started;
    progress->stopped |=
        !response_take_line(exchange->response, line, size * count, exchange->refusal);
    if (exchange->response->started && !had_started)
        exchange->answered(exchange->context);
    progress->last_moved = clock_milliseconds();
    return progress->stopped ? 0 : size * count;
}

static size_t take_body(char *bytes, size_t size, size_t count, void *context)
{
    struct progress *progress = context;
    progress->stopped |= !response_take_body(progress->exchange->response, bytes, size * count);
    progress->last_moved = clock_milliseconds();
    return progress->stopped ? 0 : size * count;
}

#define set(option, value) (curl_easy_setopt(upstream->transfer, option, value) == CURLE_OK)

/* By default libcurl verifies the certificate and its name, and follows no redirect. */
static bool set_route(struct upstream *upstream)
{
    const struct credentials_connection *connection = upstream->connection;
    scoped_free char *url = text_format("https://%s:%u/", connection->host, connection->port);
    /* The empty string keeps libcurl from taking a proxy from the environment. */
    return set(CURLOPT_URL, url) && set(CURLOPT_PROXY, "") &&
           set(CURLOPT_CONNECT_TO, upstream->route) &&
           set(CURLOPT_OPENSOCKETFUNCTION, take_socket) && set(CURLOPT_OPENSOCKETDATA, upstream) &&
           set(CURLOPT_SOCKOPTFUNCTION, skip_connecting) &&
           /* libcurl 7.88 would not look at that socket again until this had passed. */
           set(CURLOPT_HAPPY_EYEBALLS_TIMEOUT_MS, 0L) && set(CURLOPT_CAINFO, NULL) &&
           set(CURLOPT_CAPATH, NULL) && set(CURLOPT_SSL_CTX_FUNCTION, use_roots) &&
           set(CURLOPT_SSL_CTX_DATA, upstream->roots) &&
           set(CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) &&
           set(CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS) && set(CURLOPT_NOSIGNAL, 1L);
}

static bool set_request(struct upstream *upstream, struct curl_slist *headers,
                        struct progress *progress)
{
    const struct request *request = progress->exchange->request;
    const struct target *target = progress->exchange->target;
    scoped_free char *line = text_format("%s%s", target->path, target->query);
    bool head = text_equal(request->method, "HEAD");
    /* If the host compresses all the same, libcurl decodes, or fails on what it does not know. */
    return set(CURLOPT_ACCEPT_ENCODING, "identity") && set(CURLOPT_REQUEST_TARGET, line) &&
           set(CURLOPT_CUSTOMREQUEST, request->method) && set(CURLOPT_HTTPHEADER, headers) &&
           (head ? set(CURLOPT_NOBODY, 1L) : set(CURLOPT_UPLOAD, (long)request->has_body)) &&
           set(CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->body_size) &&
           set(CURLOPT_READFUNCTION, give_body) && set(CURLOPT_READDATA, progress) &&
           set(CURLOPT_HEADERFUNCTION, take_line) && set(CURLOPT_HEADERDATA, progress) &&
           set(CURLOPT_WRITEFUNCTION, take_body) && set(CURLOPT_WRITEDATA, progress);
}

/* Reading goes on after the request's end, as that is how a guest is seen to leave. */
static bool has_room(const struct exchange *exchange)
{
    return exchange->request->body.size + exchange->response->channel->input.size <
           READ_AHEAD_LIMIT;
}

/* Takes what the guest has sent, without waiting. `more` is set if that may not be all. */
static bool hear_guest(const struct exchange *exchange, bool *more)
{
    struct channel *channel = exchange->response->channel;
    enum channel_status status = has_room(exchange) ? channel_receive(channel, 0) : CHANNEL_SILENT;
    *more = status == CHANNEL_RECEIVED;
    return status != CHANNEL_ENDED && !channel_is_cut(channel) &&
           request_parse(exchange->request, &channel->input, exchange->refusal);
}

/* libcurl's longer messages quote the host, which may be quoting a value. */
static bool explain(struct upstream *upstream, CURLcode code, struct refusal *refusal)
{
    const struct credentials_connection *connection = upstream->connection;
    const char *cause = curl_easy_strerror(code);
    if (upstream->unreachable.message[0])
        cause = upstream->unreachable.message;
    else if (code == CURLE_PEER_FAILED_VERIFICATION)
        cause = "its certificate is not trusted; if that is from a private authority, a person can "
                "name the authority as network.upstream_ca in the policy file";
    return refuse(refusal, HTTP_STATUS_BAD_GATEWAY, "the request to %s:%u failed: %s",
                  connection->host, connection->port, cause);
}

static bool conclude(struct upstream *upstream, const struct progress *progress)
{
    int queued;
    const CURLMsg *message = curl_multi_info_read(upstream->pool, &queued);
    CURLcode code = message ? message->data.result : CURLE_FAILED_INIT;
    if (progress->stopped)
        return false;
    if (code == CURLE_OK && !progress->exchange->response->started)
        code = CURLE_GOT_NOTHING;
    return code == CURLE_OK ? response_finish(progress->exchange->response)
                            : explain(upstream, code, progress->exchange->refusal);
}

static void resume_upload(struct upstream *upstream, struct progress *progress)
{
    if (!progress->awaiting_body)
        return;
    progress->awaiting_body = false;
    curl_easy_pause(upstream->transfer, CURLPAUSE_CONT);
}

static bool run(struct upstream *upstream, struct progress *progress)
{
    const struct exchange *exchange = progress->exchange;
    for (bool more; hear_guest(exchange, &more);) {
        if (exchange->request->body.size > 0 || exchange->request->complete)
            resume_upload(upstream, progress);
        bool had_started = exchange->response->started;
        bool was_full = !has_room(exchange);
        int running = 0;
        if (curl_multi_perform(upstream->pool, &running) != CURLM_OK || running == 0)
            return conclude(upstream, progress);
        /* libcurl gives an upload up on an early error, but never finishes one that is paused. */
        if (exchange->response->started && !had_started)
            resume_upload(upstream, progress);
        if (clock_milliseconds() - progress->last_moved > CHANNEL_STALL_MILLISECONDS)
            return refuse(exchange->refusal, HTTP_STATUS_GATEWAY_TIMEOUT,
                          "nothing was sent either way for %d minutes; try again",
                          CHANNEL_STALL_MILLISECONDS / 60000);
        /* OpenSSL may hold input that poll cannot see. A hang-up ends the wait in any case. */
        if (has_room(exchange) && (more || was_full))
            continue;
        struct curl_waitfd guest = {.fd = upstream->connection->stream,
                                    .events = has_room(exchange) ? CURL_WAIT_POLLIN : 0};
        if (curl_multi_poll(upstream->pool, &guest, 1, WAKE_MILLISECONDS, NULL) != CURLM_OK)
            return explain(upstream, CURLE_UNRECOVERABLE_POLL, exchange->refusal);
    }
    return false;
}

bool upstream_exchange(struct upstream *upstream, const struct exchange *exchange)
{
    struct progress progress = {.exchange = exchange, .last_moved = clock_milliseconds()};
    struct curl_slist *headers = list_headers(&exchange->request->headers);
    bool ready = set_route(upstream) && set_request(upstream, headers, &progress) &&
                 curl_multi_add_handle(upstream->pool, upstream->transfer) == CURLM_OK;
    bool done =
        ready ? run(upstream, &progress) : explain(upstream, CURLE_FAILED_INIT, exchange->refusal);
    curl_multi_remove_handle(upstream->pool, upstream->transfer);
    curl_easy_reset(upstream->transfer);
    curl_slist_free_all(headers);
    return done;
}
