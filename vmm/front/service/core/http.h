/*
 * One HTTP exchange, as its handler sees it. A handler is ordinary blocking code on the thread of
 * its connection: it reads what it wants of the body, and then replies once, whole or as a stream.
 * What is left of the body is discarded. Strings from a request live as long as its handler.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <sys/types.h>

#include "vmm/base/error.h"
#include "vmm/base/wire.h"
#include "vmm/host/cordon.h"

enum {
    HTTP_HEAD_LIMIT = 16 << 10, /* the request line and headers together */
};

struct http_request;

const char *http_method(const struct http_request *request);
/* Percent-decoded, without the query. */
const char *http_path(const struct http_request *request);
/* The path and query exactly as they were sent. */
const char *http_target(const struct http_request *request);

/* The first of that name, or NULL. A header's name is matched in any case; a query is decoded. */
const char *http_header(const struct http_request *request, const char *name);
const char *http_query(const struct http_request *request, const char *name);

typedef void http_visitor(void *context, const char *name, const char *value);
void http_visit_headers(const struct http_request *request, http_visitor *visit, void *context);
void http_visit_query(const struct http_request *request, http_visitor *visit, void *context);

/* Waits for more of the body, less any chunking. 0 at its end; -1 if the client has gone. */
ssize_t http_read(struct http_request *request, void *buffer, size_t size);

/* It has replied with the error if it fails. No body at all is an empty object. */
json_t *http_read_object(struct http_request *request);

/* For the reply that is still to come. Content-Length and Transfer-Encoding are not yours. */
void http_add_header(struct http_request *request, const char *name, const char *value);

/* It is sent when the handler returns. `type` may be NULL. Only the first reply counts. */
void http_reply(struct http_request *request, unsigned status, const char *type, const void *bytes,
                size_t size);
/* Takes the reference to `value`. */
void http_reply_json(struct http_request *request, unsigned status, json_t *value);
/* {"code": status, "message": ...}, as E2B's clients expect. The message is also logged. */
printf_like(3) void http_reply_error(struct http_request *request, unsigned status,
                                     const char *format, ...);

/* What this request's errors are not to tell the client. Borrowed. */
struct concealment *http_concealment(struct http_request *request);
/* Logs the message, and returns it as the client may see it. */
json_t *http_error_text(struct http_request *request, const char *message);

#define HTTP_LENGTH_UNKNOWN UINT64_MAX

/*
 * Starts a reply whose body is what http_write is given until the handler returns. http_write
 * returns once the bytes are on their way, and is false if the client has gone or stopped reading.
 */
void http_reply_stream(struct http_request *request, unsigned status, const char *type,
                       uint64_t length);
bool http_write(struct http_request *request, const void *bytes, size_t size);

/* Cuts the connection, so that the client cannot take half a stream for a whole one. */
void http_abort(struct http_request *request);

/*
 * Replies 101 with the headers added so far, of which Upgrade must be one. After the handler has
 * returned, `relay` is called exactly once, on a thread of its own. It borrows the connection as a
 * plain non-blocking socket, or gets -1 if the client has gone. `early` is what that sent ahead.
 */
typedef void http_relay(void *context, int socket, const struct wire_writer *early);
void http_upgrade(struct http_request *request, http_relay *relay, void *context);

/* Only to poll for POLLRDHUP, which comes when the client goes or the service stops. */
int http_client_socket(const struct http_request *request);
bool http_client_has_gone(const struct http_request *request);

/* Adds a member to the line that is logged for this request. No secrets. */
void http_note(struct http_request *request, const char *name, const char *value);

/*
 * Counts a request, until it ends, against the share of the connections that this key may have.
 * What goes to guests' ports may come from anybody, so it has a smaller share of its own. Code:
 * EBUSY.
 */
bool http_admit(const char *key, struct http_request *request, bool for_port, struct error *error);
