/* What the parts of a running service share. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "vmm/base/threads.h"
#include "vmm/host/interface/tenants.h"
#include "vmm/host/owners/service/keys.h"
#include "vmm/host/pool/pool.h"

struct service {
    struct runtime *runtime;
    void (*log)(const char *event, json_t *details);
    char *node; /* its name in a fleet, or NULL */
    int lock;
    struct keyring *keyring;
    struct pools *pools;
    struct leases *leases;
    struct keeper *keeper;
    atomic_ullong expired, paused_idle;
    atomic_bool draining;
    atomic_bool leaves_none_running; /* set at the very end, for the keeper */

    pthread_mutex_t mutex; /* for the next two, which a reload replaces */
    struct terms terms;
    json_t *policies; /* the path of each pool's, by its name */
};

static inline struct terms service_terms(struct service *service)
{
    lock_for_scope(&service->mutex);
    return service->terms;
}
