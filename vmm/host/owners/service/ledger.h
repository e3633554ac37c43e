/*
 * The table of leases, and their files: what is behind interface/leases.h.
 * What happens to a lease's sandbox is in tenure.h. If that has unapplied work when the lease is
 * over, the lease stays here, to say whose the work is.
 */
#pragma once

#include <sys/queue.h>

#include "vmm/host/owners/service/service.h"

/* On every sandbox that the service makes. Its value is the identifier of the owner's key. */
#define KEY_LABEL "cordon.key"
/* On its forks. Its value is the name of the parent. */
#define FORK_LABEL "cordon.fork-of"

struct leases *leases_create(struct service *service);
/* Leaves the files and the sandboxes. No lease may be held. */
void leases_destroy(struct leases *leases);

/* Reads the files. One that is damaged is reported, and passed over. */
bool leases_load(struct leases *leases, struct error *error);

struct service *lease_service(const struct lease *lease);

/* A key's place for sandboxes that are about to be made, which counts against its quota. */
struct seats {
    LIST_ENTRY(seats) link;
    struct leases *leases;
    const char *key;
    const char *idempotency; /* or NULL */
    uint32_t count;
};

/* `seats` has its last three members. Codes: EMFILE over `quota`, EBUSY for a twin under way. */
bool seats_take(struct seats *seats, struct leases *leases, uint32_t quota, struct error *error);
void seats_release(struct seats *seats);
#define scoped_seats scoped(seats_release)

/*
 * Records a lease on a running sandbox or on kept work, and returns it held. `wish` gives what
 * neither the sandbox nor chance does, and is copied; of its traffic token, only whether it has one
 * counts. It uses up one of `seats`, which may be NULL.
 */
struct lease *leases_grant(struct leases *leases, const struct lease *wish, struct seats *seats,
                           const struct sandbox *sandbox, int64_t milliseconds,
                           struct error *error);

/* As leases_find, but it may be over. */
struct lease *leases_find_any(struct leases *leases, const char *name);

/* Nobody finds it from now on. */
void lease_end(struct lease *lease);

/* Those of one key, or with NULL all. Some may be over. */
struct lease_list leases_list(struct leases *leases, const char *key);

bool lease_is_over(struct lease *lease);

/*
 * Needs a lock on the sandbox, except for LEASE_KEPT. It holds in this process even if it cannot be
 * written down. A lease that is over stays so.
 */
bool lease_update(struct lease *lease, enum lease_phase phase, int64_t deadline,
                  struct error *error);

/* It is in use until nobody holds it. */
void lease_touch(struct lease *lease);

/* The keeper's turn: false if it has it already, or was told to wait until a later time. */
bool lease_begin_attending(struct lease *lease);
void lease_end_attending(struct lease *lease, int64_t not_again_before);
