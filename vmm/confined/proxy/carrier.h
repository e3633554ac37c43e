/*
 * The jailed process of a proxy. It carries each connection as its warden orders
 * (vmm/shared/network/orders.h), on a thread of its own, and can open no file and no socket.
 */
#pragma once

#include "vmm/confined/proxy/credentials/credentials.h"

/* Until the warden closes `channel`. `credentials` is NULL without secret rules. */
void carrier_run(int channel, struct credentials *credentials);
