/* Reaching a guest's TCP port from this machine. */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

enum {
    FORWARDING_CONNECTION_LIMIT = 128
};

/* Listens on 127.0.0.1. A `*port` of 0 picks a free one, and is set to it. */
int forwarding_listen(uint16_t *port, struct error *error);

/*
 * Relays the connections of this user and of root, across pauses too. Returns, with the reason,
 * once the sandbox is removed.
 */
void forwarding_serve(struct sandbox *sandbox, int listener, uint16_t guest_port,
                      struct error *error);
