/* Reaching the emulated host, for the files that implement emulator.h. */
#pragma once

#include "vmm/base/locations.h"
#include "vmm/emulator/protocol.h"

/* Makes a request, first starting the host if need be. The result is the request's stream. */
int client_request_starting(const struct locations *locations, enum emulator_message type,
                            const char *path, struct error *error);
