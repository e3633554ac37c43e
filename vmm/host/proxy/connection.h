/* One outgoing connection of the guest, from its checks to its end. */
#pragma once

#include "vmm/confined/proxy/credentials/credentials.h"
#include "vmm/host/proxy/gate.h"
#include "vmm/host/proxy/ledger.h"

/* What all connections share. It lasts as long as the process. */
struct proxy {
    struct runtime runtime;
    struct sandbox sandbox; /* its name, identifier, accelerator and network rules; no more */
    struct gate gate;
    struct ledger ledger;
    struct credentials *credentials; /* NULL without secret rules */
};

/* Blocks until it has ended. `host` is as the guest sent it. The caller closes `guest`. */
void connection_serve(struct proxy *proxy, int guest, const char *host, uint16_t port);
