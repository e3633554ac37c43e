/* The socket on which the service is reached. */
#pragma once

#include <stdint.h>

#include "vmm/base/error.h"

/* Listens at HOST:PORT. `*bound` is allocated, and names the port that was given for port 0. */
int listener_open(const char *address, char **bound, struct error *error);

bool listener_is_loopback(int listener);
