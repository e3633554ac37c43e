/*
 * A lease is a client's hold on one sandbox. Each is also a file, so a service that starts again
 * adopts them all. Every function here may be called from any thread.
 */
#pragma once

#include "vmm/host/interface/commands.h"
#include "vmm/host/interface/sandboxes.h"
#include "vmm/host/interface/service.h"

struct leases;
struct leases *service_leases(struct service *service);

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

/* In constant time. NULL matches nothing. */
bool lease_token_matches(const char *token, const char *presented);

struct standing {
    enum lease_phase phase;
    int64_t deadline;
    int64_t idle_milliseconds; /* 0 while it is in use */
};

struct standing lease_standing(struct lease *lease);

/* Whether it is over, or would be if the service had noticed. */
bool lease_has_run_out(struct lease *lease);

/*
 * The rest act on its sandbox. If that has gone or the lease is over, the error's code is ENOENT.
 */

/*
 * A handle on it, running. One that was paused for being idle, or that asked to be resumed by
 * traffic, is resumed first. Codes: EAGAIN if it is paused, EBUSY if there is no room to resume it.
 */
struct sandbox *lease_open_running(struct lease *lease, struct error *error);

struct lease_view {
    bool runs; /* as far as its client can tell */
    bool has_branch;
    bool kept;       /* its machine has gone */
    uint64_t stored; /* the bytes of that kept work */
    int64_t end;     /* of the lease or of the policy's time to live, whichever is first */
};

/* The next three neither wake it nor count as using it. This one waits for no lock. */
bool lease_inspect(struct lease *lease, bool even_if_over, struct lease_view *view,
                   struct error *error);

/* Fills a zeroed `narrowing`, and tells whether the policy allows any host. */
bool lease_read_network(struct lease *lease, struct narrowing *narrowing, bool *open,
                        struct error *error);

/* Leaves `usage` alone unless it `runs`. */
bool lease_measure(struct lease *lease, struct guest_usage *usage, bool *runs, struct error *error);

/* Replaces its narrowing. Code: EACCES for an exemption that the policy leaves without effect. */
bool lease_narrow(struct lease *lease, const struct narrowing *narrowing, struct error *error);

/*
 * Sets it running, for at least this long from now. Code: EAGAIN if it `must_be_paused` and is not.
 * With `cold`, one that is not running boots from its disks.
 */
bool lease_connect(struct lease *lease, int64_t milliseconds, bool must_be_paused, bool cold,
                   bool *was_paused, struct error *error);

/* Has it end this long from now. Code: EAGAIN if it is paused. */
bool lease_move_deadline(struct lease *lease, int64_t milliseconds, bool may_shorten,
                         struct error *error);

/* Only at its client's word: deletes its work too, and all that `undo` keeps of it. */
bool lease_kill(struct lease *lease, bool even_if_over, struct error *error);
