#pragma once

#include "vmm/base/error.h"
#include "vmm/base/wire.h"
#include "vmm/shared/protocol/protocol.h"

/*
 * Serves an INIT_FILE_ request or INIT_MEASURE, whose version has been read. Only for a worker:
 * it blocks, and changes the process's user. After a failure the host has yet to be told.
 */
bool file_requests_serve(int socket, enum init_message type, struct wire_reader payload,
                         bool has_workspace, struct error *error);
