/* The host's side of a stream that is parked in the guest, until a program there connects out. */
#pragma once

#include <stdint.h>

#include "vmm/base/error.h"

/* Waits for any time. `host` is allocated, and is whatever the guest sent. */
bool outgoing_await(int stream, char **host, uint16_t *port, struct error *error);
