/* The working life of a booted host: clients' connections become streams to the agent. */
#pragma once

#include <stdint.h>

#include "vmm/emulator/supervisor/hardware.h"

struct relay_options {
    const struct hardware *hardware;
    int port;     /* taken over */
    int listener; /* borrowed */
    const char *socket_path;
    int64_t idle_milliseconds;
};

/*
 * Returns true when the host has been idle long enough, has been told to stop by a signal, or has
 * lost its socket to whoever removed the state directory. False if the host broke down.
 */
bool supervisor_relay(const struct relay_options *options, struct error *error);
