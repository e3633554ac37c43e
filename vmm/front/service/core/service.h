/* What the parts of a running service share. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "vmm/front/service/core/configuration.h"
#include "vmm/front/service/core/keys.h"
#include "vmm/front/service/core/metrics.h"

struct service {
    struct runtime *runtime;
    char *node; /* its name in a fleet, or NULL */
    struct keyring *keyring;
    struct pools *pools;
    struct leases *leases;
    struct http_server *_Atomic http; /* NULL for an instant while the first requests come */
    struct metrics metrics;
    atomic_bool draining;
    atomic_bool leaves_none_running; /* set at the end of a drain, for the keeper */

    pthread_mutex_t mutex; /* for the next, which a reload replaces */
    struct configuration configuration;
};

/* The settings that one request needs, as they were at one moment. */
struct terms {
    int64_t lease_default, lease_maximum, pause_idle; /* milliseconds */
    uint32_t most_sandboxes;
    uint64_t most_bytes;
    char domain[256];
};

struct terms service_terms(struct service *service);

/* The path of that pool's policy, or NULL. Allocated. */
char *service_pool_policy(struct service *service, const char *pool);
