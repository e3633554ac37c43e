/* The service's configuration file. docs/service.md describes its keys. */
#pragma once

#include "vmm/host/pool/pool.h"

/* What E2B's clients ask for when they are given no template. With no `pools`, it is the one. */
#define CONFIGURATION_DEFAULT_POOL "base"

/* Owns all that it points to. Paths are absolute. */
struct configuration {
    char *keys_path;       /* NULL: those in the state directory */
    char *listen;          /* HOST:PORT or [HOST]:PORT, as listener_split_address takes it */
    char *domain;          /* under which PORT-ID.domain names a guest's port */
    char *tls_certificate; /* both of these, or neither */
    char *tls_key;

    uint32_t connection_limit;
    uint64_t body_limit; /* of a request that is not streamed */
    uint64_t connection_idle_milliseconds;
    uint64_t drain_milliseconds; /* for requests under way at SIGTERM */

    uint64_t lease_default_milliseconds;
    uint64_t lease_maximum_milliseconds;
    uint64_t pause_idle_milliseconds;  /* 0: an idle sandbox is left running */
    uint64_t lease_drain_milliseconds; /* for sandboxes to end at SIGTERM; 0: they run on */

    /* For each key that has none of its own. */
    uint32_t quota_sandboxes;
    uint64_t quota_stored_bytes;

    struct pool_settings pools;
};

/*
 * A NULL `path` gives the defaults. `configuration` starts zeroed, and is to be cleared after a
 * failure too. An error begins with the file and the line. CORDON_NODE overrides the key `node`.
 */
bool configuration_read(struct configuration *configuration, const char *path, struct error *error);
void configuration_clear(struct configuration *configuration);
#define scoped_configuration __attribute__((cleanup(configuration_clear)))
