/*
 * The guest's way out: a dummy interface that holds the default routes, and nftables rules that
 * turn whatever would leave by it, from containers too, back to guest-init's own sockets.
 */
#pragma once

#include <netinet/in.h>

#include "vmm/base/error.h"

/* The interface's addresses, from ranges that no real network routes. */
#define ROUTING_ADDRESS_IPV4 "198.18.0.1"
#define ROUTING_ADDRESS_IPV6 "fdc0:7d0:2e37::1"

enum {
    ROUTING_DNS_PORT = 53
};

/* Once. TCP goes to these ports, in network order, and DNS to its own. The rest is refused. */
bool routing_redirect(in_port_t ipv4_port, in_port_t ipv6_port, struct error *error);

bool routing_add_interface(struct error *error);
void routing_remove_interface(void);
