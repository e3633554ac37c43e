#pragma once

#include "vmm/base/error.h"

/* Sends an INIT_USAGE. Takes a tenth of a second, so it needs a worker. */
bool usage_send(int socket, struct error *error);
