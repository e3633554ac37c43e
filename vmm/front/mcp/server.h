/* MCP's stdio transport: a message a line, on stdin and stdout. */
#pragma once

#include "vmm/front/mcp/session.h"

/*
 * Serves until stdin ends and every call has been answered, or until nobody reads stdout. Then
 * cleans the session up. A signal may simply kill the process: see janitor.h.
 */
bool server_run(struct session *session, struct error *error);
