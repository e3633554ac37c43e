/* What /metrics reports. Nothing in it names a key or a sandbox. */
#pragma once

#include "vmm/host/cordon.h"
#include <stdatomic.h>
#include <stdint.h>

enum {
    METRICS_STATUS_LIMIT = 600,
    METRICS_BUCKET_COUNT = 13,
};

/* Zeroed, it has counted nothing. */
struct metrics {
    atomic_ullong replies[METRICS_STATUS_LIMIT]; /* by status */
    atomic_ullong creations[METRICS_BUCKET_COUNT + 1];
    atomic_ullong creation_microseconds;
};

/* A service, and the HTTP server in front of it. */
struct endpoint {
    struct runtime *runtime;
    struct service *service;
    struct http_server *_Atomic http; /* NULL for an instant while the first requests come */
    struct metrics metrics;
};

void metrics_count_reply(struct metrics *metrics, unsigned status);
void metrics_count_creation(struct metrics *metrics, int64_t nanoseconds);

/* In Prometheus's text format. Allocated. */
char *metrics_render(struct endpoint *endpoint);
