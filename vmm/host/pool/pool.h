/*
 * Named pools of sandboxes that are ready before anybody asks, and the admission of all that a
 * service runs. Every function but pools_destroy may be called from any thread.
 *
 * A ready sandbox is running, but still in staging/ and on this process's lifeline: no command can
 * name it, and it ends with the process. A claim publishes it, and from then on it is an ordinary
 * sandbox, which outlives the process and never goes back into a pool.
 */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

struct pool_definition {
    char *name;
    struct shape shape; /* zero and NULL leave it to the policy */
    char *snapshot;     /* a reference to one in a registry, which then gives the shape; or NULL */
    char *policy_path;  /* absolute, or NULL */
    char *user;         /* for every command, or NULL */
    char *warm_up;      /* for /bin/sh, before the pool's template is saved; or NULL */
    char *on_claim;     /* for /bin/sh, with the claim's environment; or NULL */
    uint64_t warm_up_milliseconds, on_claim_milliseconds; /* time-outs */
    uint32_t minimum;                                     /* kept ready */
    uint32_t maximum; /* ready and claimed together; 0: only the limits below apply */
};

/* On all that is running, ready or claimed. */
struct pool_limits {
    uint32_t sandboxes;
    uint64_t memory; /* the sum of their shapes' */
    uint32_t queue;  /* callers that may wait for room */
    uint64_t queue_milliseconds;
};

/* Owns all that it points to. */
struct pool_settings {
    struct pool_definition *definitions;
    size_t count;
    struct pool_limits limits;
    struct text_list workspace_roots; /* canonical */
    char *node;                       /* as in node.h, or NULL. A reload does not change it */
};

void pool_settings_clear(struct pool_settings *settings);

struct pools;

/*
 * Copies `settings`, and starts no sandbox until pools_start: first give pools_account those that
 * survive from an earlier process. What goes wrong in the background goes to `runtime->notify`.
 */
struct pools *pools_create(struct runtime *runtime, const struct pool_settings *settings);

/* Starts the threads that fill the pools. They block every signal. */
void pools_start(struct pools *pools);

/* Pools whose definitions are unchanged keep what they have. Claimed sandboxes are not touched. */
void pools_reload(struct pools *pools, const struct pool_settings *settings);

/* Has a pool, or with NULL each, warm up again and replace its ready sandboxes. Code: ENOENT. */
bool pools_refresh(struct pools *pools, const char *name, struct error *error);

/* Removes the ready sandboxes, and refuses claims from now on. Reservations are still granted. */
void pools_close(struct pools *pools);

/* Likewise, and refuses all who wait for room or ask for it later. */
void pools_drain(struct pools *pools);

/* Removes the ready sandboxes. No other call may be under way. */
void pools_destroy(struct pools *pools);
DEFINE_CLEANUP(pools)

bool pools_has(struct pools *pools, const char *name);

/* Whether every pool has warmed up and has once reached its minimum, or as near as limits allow. */
bool pools_are_warm(struct pools *pools);

/* Whether there is a pool from which a claim would not have to wait for room. */
bool pools_have_room(struct pools *pools);

/* As service_describe_pools. */
json_t *pools_describe(struct pools *pools);

/* All borrowed. A `workspace` takes a new monitor, not a ready one. */
struct pool_claim {
    const char *pool;
    struct text_list environment;      /* K=V, for every command */
    struct text_list labels;           /* K=V */
    const char *workspace;             /* an absolute path under one of the roots, or NULL */
    const struct narrowing *narrowing; /* in force before `on_claim` (network.h); or NULL */
    bool impatient;                    /* it would rather be refused than wait for room */

    /* Asked now and then in the queue, and must not block. May be NULL. */
    bool (*has_gone)(void *context);
    void *context;
};

/*
 * Fills a closed `sandbox` with one that is running, published and locked as by SANDBOX_CHANGE. It
 * has an unguessable name, and is accounted for. The code of an error is
 *   ENOENT     there is no such pool;
 *   EINVAL     a variable or a label is malformed, or the limits could never admit it;
 *   EACCES     pools_resolve_workspace refuses the workspace;
 *   EBUSY      there is no room, and the queue is full or the wait ran out: ask again later;
 *   ECANCELED  `has_gone` said so;
 *   ESHUTDOWN  after pools_close or pools_drain;
 *   0          anything else, such as a failed warm-up or `on_claim`.
 */
bool pools_claim(struct pools *pools, const struct pool_claim *claim, struct sandbox *sandbox,
                 struct error *error);

/* The canonical form of `path`, if a client may have it as a workspace. Allocated. Code: EACCES. */
char *pools_resolve_workspace(struct pools *pools, const char *path, struct error *error);

/* Room for sandboxes that start in another way: by a fork, a resume, or from a snapshot. */
struct reservation {
    struct pools *pools;
    uint32_t count;
    uint64_t memory; /* of each */
};

/* Gives back what pools_account has not used. A zeroed reservation holds nothing. */
void reservation_release(struct reservation *reservation);
#define scoped_reservation __attribute__((cleanup(reservation_release)))

/* Waits in the queue as a claim does. Codes: EBUSY, EINVAL, ESHUTDOWN. */
bool pools_reserve(struct pools *pools, uint32_t count, uint64_t memory,
                   struct reservation *reservation, struct error *error);

/*
 * Counts a running sandbox against the limits, once however often it is given, until it stops
 * running. It uses up one place of `reservation`, which is NULL for a sandbox that is adopted.
 */
void pools_account(struct pools *pools, struct reservation *reservation,
                   const struct sandbox *sandbox);

/* Frees the room of one that was just paused or removed. Otherwise that is noticed in a second. */
void pools_release(struct pools *pools, const char *name);
