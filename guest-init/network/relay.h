/* Joins a connection from the host to a TCP service in the guest. Blocks, so it needs a worker. */
#pragma once

#include <stdint.h>

#include "vmm/base/error.h"
#include "vmm/base/relay.h"

/* Tries 127.0.0.1, then ::1. */
int relay_connect(uint16_t port, struct error *error);
