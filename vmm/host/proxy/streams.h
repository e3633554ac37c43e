/*
 * Keeps INIT_PARKED_STREAMS streams parked in the guest, and gives each that comes into use a
 * thread. The proxy dials because nothing inside the jail or the emulated host can dial out.
 */
#pragma once

#include <semaphore.h>

#include "vmm/host/proxy/connection.h"

enum {
    /* In use: half of what the vsock device carries. Others wait in the guest. */
    STREAMS_LIMIT = 256
};

struct streams {
    struct proxy *proxy;
    int carrier;   /* its jail's channel */
    int directory; /* the sandbox's, which is renamed under us */
    sem_t room;
};

/* Keeps `streams` for as long as the process lasts. */
bool streams_start(struct streams *streams, struct proxy *proxy, int carrier, int directory,
                   struct error *error);
