/*
 * A lease is a client's hold on one sandbox. Each is also a file, so a service that starts again
 * adopts them all. Every function here may be called from any thread.
 */
#pragma once

#include "vmm/front/service/core/http.h"
#include "vmm/host/sandbox/sandbox.h"

struct leases;

/* What never changes, and so may be read without a lock while the lease is held. */
struct lease {
    char *name;          /* the sandbox's, and the sandboxID that clients see */
    char *identifier;    /* the sandbox's */
    char *key;           /* the identifier of the API key that owns it */
    char *access_token;  /* for commands and files; it also signs URLs */
    char *traffic_token; /* for the guest's ports; NULL if they need none */
    char *template;      /* the pool or snapshot that it came from */
    char *idempotency;   /* the Idempotency-Key of the request that made it, or NULL */
    json_t *metadata;
    int64_t started; /* in milliseconds since the epoch, like every time here */
    uint32_t cpus;
    uint64_t memory, disk;
    bool pauses_at_timeout; /* instead of being killed */
    bool resumes_on_traffic;
};

/*
 * These return a held lease that is not over, or NULL. From lease_open_running until nobody holds
 * it, its sandbox is not paused for being idle. It may still be killed, paused by its owner, or
 * expire.
 */
struct lease *leases_find(struct leases *leases, const char *name);
struct lease *leases_search(struct leases *leases,
                            bool (*matches)(void *context, const struct lease *lease),
                            void *context);

/* Holds it once more, and returns it. */
struct lease *lease_hold(struct lease *lease);
void lease_release(struct lease **lease);
#define scoped_lease __attribute__((cleanup(lease_release)))

/*
 * Counts a request against the share of the connections that its owner may have. What goes to
 * guests' ports may come from anybody, so it has a smaller share of its own. Code: EBUSY.
 */
bool lease_admit(const struct lease *lease, struct http_request *request, bool for_port,
                 struct error *error);

/* In constant time. NULL matches nothing. */
bool lease_token_matches(const char *token, const char *presented);

/*
 * Opens its sandbox, running, with SANDBOX_USE. One that was paused for being idle, or that asked
 * to be resumed by traffic, is resumed first. The error's code is ENOENT if the sandbox is gone,
 * EAGAIN if it is paused and EBUSY if there is no room to resume it. Unlock it before anything
 * long.
 */
bool lease_open_running(struct lease *lease, struct sandbox *sandbox, struct error *error);
