/*
 * MCP's messages, in both of its eras. Up to 2025-11-25 a client opens with `initialize`; from
 * 2026-07-28 on, every request names its version. Neither needs any state here.
 */
#pragma once

#include "vmm/front/mcp/calls.h"

/* Each returns a message for the client. */

/* NULL if the line needs no reply, or has become a call. A NUL must follow the line. */
json_t *messages_receive(struct calls *calls, const char *line, size_t size);

/* To a line that is too long to be read. */
json_t *messages_refuse_line(const char *reason);

/* Takes `result` over. */
json_t *messages_reply(json_t *request, json_t *result);

/* NULL unless the request asked to hear of its progress. */
json_t *messages_progress(json_t *request, int64_t progress);
