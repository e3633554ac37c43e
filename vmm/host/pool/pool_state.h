/*
 * What the files of the pools share. Private to them.
 *
 * One mutex guards all of it, and one condition announces every change. Nothing that waits for a
 * monitor is done under the mutex. A pool is never redefined: a refresh or a reload puts a new one
 * in its place, and the old one lasts until its keeper and the claims under way have let go of it.
 */
#pragma once

#include <semaphore.h>
#include <sys/queue.h>

#include "vmm/base/threads.h"
#include "vmm/host/life/create.h"
#include "vmm/host/pool/pool.h"

enum pool_state {
    POOL_WARMING,
    POOL_READY,
    POOL_FAILED, /* its keeper tries again, ever more slowly */
};

struct pool_counts {
    uint64_t ready, restored, failed; /* claims */
};

/* What a pool's sandboxes are made from. Set once, before the pool is first POOL_READY. */
struct pool_source {
    uint64_t fingerprint; /* of the policy at the warm-up */
    struct shape shape;
    struct entry template; /* staged; empty if the pool has neither warm-up nor snapshot */
};

struct pool {
    struct pools *pools;
    struct pool_definition definition;
    unsigned references;
    bool retired;

    enum pool_state state;
    struct error failure; /* the latest in the background; its message is empty if none stands */
    bool warmed;          /* it has been as full as it could be */
    int warming_lifeline; /* a duplicate, by which a pull or a warm-up is cut short; or -1 */
    struct specification origin; /* of its snapshot, once the keeper has that; otherwise empty */
    struct pool_source source;

    struct sandbox *ready; /* oldest first */
    size_t ready_count;
    uint32_t held; /* places for its ready sandboxes, and for those on their way */
    int64_t first_taken, last_taken; /* when, since the last refill; in monotonic milliseconds */
    struct pool_counts counts;
};

/* A sandbox that is published and running. */
struct tenant {
    char *name;
    char *pool; /* or NULL */
    uint64_t memory;
};

/* A caller that wants room. */
struct applicant {
    TAILQ_ENTRY(applicant) queue;
    struct pool *pool;     /* NULL for a reservation */
    uint32_t count;        /* places */
    uint64_t memory;       /* of each; not for a pool, which knows its own */
    struct sandbox *ready; /* where to put a ready sandbox, or NULL if none will do */
    bool impatient;        /* these three as in a claim */
    bool (*has_gone)(void *context);
    void *context;
};

struct pools {
    struct runtime *runtime;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    char *node;
    bool started, closed, draining;
    bool redefined; /* since the copies of snapshots that no pool names were last deleted */
    unsigned threads;

    struct pool **current;
    size_t count;
    struct pool_limits limits;
    struct text_list workspace_roots;

    /* The room in use is that of the tenants, and the places that are held. */
    struct tenant *tenants;
    size_t tenant_count;
    uint32_t held;
    uint64_t held_memory;
    int64_t reconciled;
    TAILQ_HEAD(, applicant) applicants;
    uint32_t unsettled; /* places whose sandboxes are on their way into or out of a pool */
    sem_t starts;       /* monitors that claims may be starting at once; needs no mutex */
    uint64_t refused;
};

/* All of these need the mutex, and those that wait let go of it meanwhile. */

/* pool.c */
void pools_wait(struct pools *pools, int64_t milliseconds);
/* Detached, and deaf to signals. Sets errno on failure. The thread calls the next function last. */
bool pools_start_thread(struct pools *pools, void *(*run)(void *), void *context);
void pools_end_thread(struct pools *pools);
/* It has no keeper yet. `predecessor`, whose counts it carries on, may be NULL. */
struct pool *pool_create(struct pools *pools, const struct pool_definition *definition,
                         const struct pool *predecessor);
/* Its place among the current pools, or NULL. */
struct pool **pools_find_slot(struct pools *pools, const char *name);
/* With a reference. The code of an error is ENOENT. */
struct pool *pools_find(struct pools *pools, const char *name, struct error *error);
void pool_let_go(struct pool *pool);
/* Has its keeper remove the ready sandboxes and end. */
void pool_retire(struct pool *pool);
/* Names the socket that retiring is to shut down, or -1. False if too late. Takes the mutex. */
bool pool_expose_lifeline(struct pool *pool, int lifeline);

/* pool_admission.c */
/*
 * Waits until the applicant holds its places, which for a pool may come with a ready sandbox.
 * Codes: those of pools_reserve, and ESTALE if its pool was retired.
 */
bool admission_apply(struct pools *pools, struct applicant *applicant, struct error *error);
/* Holds a place for a refill, if there is room that nobody is waiting for. */
bool admission_hold_spare(struct pool *pool);
void admission_give_back(struct pool *pool);
/* Takes a ready sandbox out of the pool, stops it, and gives its place back. */
void admission_discard(struct pool *pool, size_t index);
void admission_add_tenant(struct pools *pools, const struct sandbox *sandbox);
/* Drops the tenants that have been paused or removed, or have died. */
void admission_reconcile(struct pools *pools);
uint32_t admission_count_claimed(const struct pool *pool);
uint64_t admission_memory_in_use(const struct pools *pools);
uint32_t admission_count_queued(const struct pools *pools);

/* pool_origin.c */
/* After a reload, deletes the copies of snapshots that no pool names any more. */
void origin_collect(struct pools *pools);
/* These two do not need the mutex. */
/* Pulls the pool's snapshot if need be, stages its files in `machine`, and sets `pool->origin`. */
bool origin_fetch(struct pool *pool, struct entry *machine, struct error *error);
/* Refuses a plan that would not start from the pool's snapshot, if it has one. */
bool origin_check_plan(const struct pool *pool, const struct plan *plan, struct error *error);

/* pool_keeper.c */
/* Starts the thread that warms a pool up and keeps it filled, if the pools are in service. */
void pool_start_keeper(struct pool *pool);
/* Puts a new pool with the same definition in its place, unless that has been done. */
void pool_renew(struct pool *pool);
/* The rest do not need the mutex. */
/* Borrows from the pool. */
struct sandbox_request pool_request(const struct pool *pool, const char *workspace);
/* Resolves the pool's policy as it is today. `fingerprint` changes when that does. */
bool pool_resolve(const struct pool *pool, struct plan *plan, uint64_t *fingerprint,
                  struct error *error);
/* Starts an unpublished sandbox on a prepared plan, from the pool's template if it can. */
bool pool_start(const struct pool *pool, const struct plan *plan, struct sandbox *sandbox,
                struct error *error);
/* If it could not, runs the warm-up in that sandbox. */
bool pool_catch_up(const struct pool *pool, const struct plan *plan, struct sandbox *sandbox,
                   struct error *error);
