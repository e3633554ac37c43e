/*
 * A service: warm pools, API keys, and the leases of leases.h. It knows nothing of HTTP. Every
 * function but service_destroy may be called from any thread.
 */
#pragma once

#include "vmm/host/interface/runtime.h"

/* What E2B's clients ask for when they are given no template. With no `pools`, it is the one. */
#define CONFIGURATION_DEFAULT_POOL "base"

/* The file whose keys docs/service.md describes. Owns all that it points to. Paths are absolute. */
struct configuration {
    char *keys_path;       /* NULL: those in the state directory */
    char *listen;          /* HOST:PORT or [HOST]:PORT, as configuration_split_address takes it */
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

    struct pool_settings *pools;
};

/*
 * A NULL `path` gives the defaults. `configuration` starts zeroed, and is to be cleared after a
 * failure too. An error begins with the file and the line. CORDON_NODE overrides the key `node`.
 */
bool configuration_read(struct configuration *configuration, const char *path, struct error *error);

void configuration_clear(struct configuration *configuration);
#define scoped_configuration __attribute__((cleanup(configuration_clear)))

/* Returns the host, allocated and without brackets. Port 0 stands for any that is free. */
char *configuration_split_address(const char *address, uint16_t *port, struct error *error);

enum {
    KEY_IDENTIFIER_LENGTH = 8
};

struct key {
    char identifier[KEY_IDENTIFIER_LENGTH + 1]; /* not secret */
    uint32_t most_sandboxes;                    /* 0: the service's default */
    uint64_t most_bytes;
};

/* Returns the secret, allocated, and fills in `key->identifier`. `name` may be NULL. */
char *keys_add(const struct runtime *runtime, const char *name, struct key *key,
               struct error *error);

/* By name or identifier. */
bool keys_remove(const struct runtime *runtime, const char *which, struct error *error);

/* An array of objects with id, name, created, max_sandboxes and max_storage. */
json_t *keys_describe(const struct runtime *runtime, struct error *error);

bool keys_were_ever_made(const struct runtime *runtime);

struct service;

/*
 * Takes the state directory, and takes up the sandboxes of an earlier service. Copies what it needs
 * of `configuration`. `log` takes over the details of each event. Starts no thread.
 */
struct service *service_create(struct runtime *runtime, const struct configuration *configuration,
                               void (*log)(const char *event, json_t *details),
                               struct error *error);

/* Starts the threads that fill the pools and end the leases. */
bool service_start(struct service *service, struct error *error);

/* Pools whose definitions are unchanged keep what they have. Leased sandboxes are not touched. */
void service_reload(struct service *service, const struct configuration *configuration);

/* Refuses new sandboxes from now on, and with `wholly` also to resume any. */
void service_drain(struct service *service, bool wholly);

/* Waits for what it has begun. Leased sandboxes outlive it, but with `pauses` as if they were idle.
 */
void service_destroy(struct service *service, bool pauses);

/* Its name in a fleet, or NULL. Borrowed. */
const char *service_node(const struct service *service);

/* Where a front end may listen for the operator. Allocated. */
char *service_socket_path(const struct runtime *runtime);

enum service_health {
    SERVICE_READY,
    SERVICE_FULL, /* any claim would have to wait for room */
    SERVICE_COLD, /* a pool has yet to warm up, or to reach its minimum */
    SERVICE_DRAINING,
};
enum service_health service_health(struct service *service);

/*
 * {"pools": [{"name", "snapshot", "image", "cpus", "memory", "minimum", "maximum", "ready",
 *             "claimed", "state": "warming" | "ready" | "failed", "error",
 *             "claims_ready", "claims_restored", "claims_failed"}],
 *  "sandboxes", "sandbox_limit", "memory", "memory_limit", "queued", "queue_limit", "refused"}
 */
json_t *service_describe_pools(struct service *service);

/* Has a pool, or with NULL each, warm up again and replace its ready sandboxes. Code: ENOENT. */
bool service_refresh_pools(struct service *service, const char *name, struct error *error);

enum lease_phase {
    LEASE_RUNNING,
    LEASE_DOZING, /* paused for being idle, which its client cannot tell from running */
    LEASE_PAUSED, /* it does not expire */
    /* From here on it is over: its sandbox is gone to E2B's clients, and takes no seat. */
    LEASE_ENDING, /* the machine has yet to go */
    LEASE_KEPT,
    LEASE_PHASE_COUNT,
};

const char *lease_phase_name(enum lease_phase phase);

struct census {
    size_t phases[LEASE_PHASE_COUNT]; /* how many leases are in each */
    uint64_t expired, paused_idle;    /* since the start */
};

struct census service_count(struct service *service);
