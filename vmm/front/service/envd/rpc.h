/*
 * The Connect protocol, with JSON messages. A call with one message each way is a plain POST. On a
 * stream each message follows a byte of flags and its big-endian size, and a last one tells how the
 * call ended.
 */
#pragma once

#include "vmm/base/document.h"
#include "vmm/front/service/envd/body.h"
#include "vmm/front/service/envd/faults.h"

enum {
    RPC_MESSAGE_LIMIT = 4 << 20, /* from a client */
    RPC_LIST_LIMIT = 32 << 20,   /* of a reply that is a list */
};

struct rpc {
    struct http_request *request;
    struct body body;
    json_t *message; /* the client's latest */
    struct sandbox *sandbox;
    const char *user; /* NULL: the default one */

    uint64_t timeout_milliseconds; /* 0: none */
    int64_t deadline;              /* of rpc_wait */
    int64_t keepalive_milliseconds;
    bool streams;
    bool replying;
    struct wire_writer unsent;
};

struct rpc_method {
    const char *path;
    bool streams; /* either way */
    /* Having succeeded, it has sent its reply. */
    bool (*serve)(struct rpc *rpc, struct error *error);
};

void rpc_serve(const struct rpc_method *method, struct http_request *request, struct lease *lease,
               const char *user);

/* Replies with the error, in the way that the request's type asks for. */
void rpc_refuse(struct http_request *request, const struct error *error);

/* As json_unpack. */
bool rpc_unpack(json_t *value, struct error *error, const char *format, ...);

/* A member under either spelling that the protocol allows. Borrowed, or NULL. */
json_t *rpc_member(json_t *object, const char *camel_case, const char *snake_case);

/* Replaces `message` with the next of the client's stream, or with NULL at its end. */
bool rpc_receive(struct rpc *rpc, struct error *error);

/* Takes the reference to `message`. It leaves at the next rpc_wait, or when the call ends. */
bool rpc_send(struct rpc *rpc, json_t *message);

/*
 * On a stream, waits until `fd` is readable, and sends `keepalive` whenever the client has heard
 * nothing for long. Fails at the deadline, and if the client goes.
 */
bool rpc_wait(struct rpc *rpc, int fd, json_t *keepalive, struct error *error);

/* A reply that is one long array. It is kept as text, which takes a fraction of the memory. */
struct rpc_list {
    struct wire_writer text;
    bool too_long;
};

void rpc_list_clear(struct rpc_list *list);
#define scoped_rpc_list __attribute__((cleanup(rpc_list_clear)))

/* Takes the reference to `item`. False once the list is too long. */
bool rpc_list_add(struct rpc_list *list, json_t *item);
bool rpc_send_list(struct rpc *rpc, const char *member, const struct rpc_list *list,
                   struct error *error);
