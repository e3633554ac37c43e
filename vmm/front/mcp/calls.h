/*
 * The tool calls in flight. Each runs in a worker process of its own, so the server stays free to
 * answer, and a call can be cancelled as a command is interrupted. Calls on one sandbox run in the
 * order in which they came; those on different sandboxes run side by side.
 */
#pragma once

#include "vmm/base/loop.h"
#include "vmm/front/mcp/tool.h"

enum {
    CALL_LIMIT = 64
};

struct call {
    struct calls *calls;
    json_t *request; /* the whole message */
    const struct tool *tool;
    const char *sandbox; /* borrowed */
    bool cancelled;
    pid_t worker;            /* 0 while it waits its turn */
    struct loop_watch watch; /* on the pipe by which the worker sends the line */
    struct wire_writer line;
};

/* The caller sets the first members. */
struct calls {
    struct runtime *runtime;
    struct session *session;
    struct loop *loop;
    /*
     * Makes the line that answers a request, and takes the result over. It is mostly called in the
     * worker, so that a long result is encoded only once.
     */
    char *(*encode)(void *context, json_t *request, json_t *result);
    /* Is lent such a line. Never called for a cancelled call. */
    void (*finished)(void *context, const char *line, size_t size);
    void *context;

    struct call *items[CALL_LIMIT]; /* oldest first */
    size_t count;
};

/* `request` is a tools/call whose arguments have been checked. Fails if too many are in flight. */
bool calls_add(struct calls *calls, const struct tool *tool, json_t *request, struct error *error);

/* Cancels the call with this JSON-RPC identifier, if there is one; with NULL, every call. */
void calls_cancel(struct calls *calls, json_t *identifier);
