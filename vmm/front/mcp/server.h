/* MCP's stdio transport: a message a line, on stdin and stdout. */
#pragma once

#include "vmm/host/cordon.h"

/* Serves until stdin ends and every call has been answered, or until nobody reads stdout. */
bool server_run(struct runtime *runtime, struct session *session, struct error *error);
