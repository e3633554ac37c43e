#include "vmm/service/core/keeper.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "vmm/service/core/log.h"
#include "vmm/service/core/tenure.h"
#include "vmm/service/core/threads.h"

enum {
    TICK_MICROSECONDS = 250000,
    SURVEYS_PER_TICK = 8,
    RETRY_MILLISECONDS = 10000,
};

struct keeper {
    struct service *service;
    pthread_t thread;
    atomic_bool stopping;
    atomic_uint workers;
    size_t next_survey;
};

struct errand {
    struct keeper *keeper;
    struct lease *lease;
};

enum duty {
    DUTY_NONE,
    DUTY_DISOWN,
    DUTY_EXPIRE,
    DUTY_DOZE,
};

static enum duty find_duty(struct lease *lease)
{
    struct service *service = lease_service(lease);
    struct standing standing = lease_standing(lease);
    int64_t pause_idle = service_terms(service).pause_idle;
    if (keyring_is_revoked(service->keyring, lease->key))
        return DUTY_DISOWN;
    if (standing.phase != LEASE_PAUSED && standing.deadline <= log_now())
        return DUTY_EXPIRE;
    bool idle = pause_idle && standing.idle_milliseconds >= pause_idle;
    if (standing.phase == LEASE_RUNNING && (idle || service->leaves_none_running))
        return DUTY_DOZE;
    return DUTY_NONE;
}

static bool report(const char *event, const struct lease *lease)
{
    log_event(event, json_pack("{ss ss}", "sandbox", lease->name, "key", lease->key));
    return true;
}

static bool attend(struct lease *lease, struct error *error)
{
    struct metrics *metrics = &lease_service(lease)->metrics;
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!tenure_open(lease, &sandbox, SANDBOX_CHANGE, error))
        return error->code == ENOENT;
    /* Asked again, now that nobody can extend the lease or use the sandbox. */
    enum duty duty = find_duty(lease);
    /* No pause gets round the policy's own time to live. */
    bool spent = sandbox_has_expired(&sandbox);
    if (spent || duty == DUTY_EXPIRE) {
        if (!(lease->pauses_at_timeout && !spent
                  ? tenure_pause(lease, &sandbox, LEASE_PAUSED, error)
                  : tenure_kill(lease, &sandbox, error)))
            return false;
        metrics->expired++;
        return report("expired", lease);
    }
    if (duty == DUTY_DISOWN) {
        /* It may hold work, so it is left for whoever revoked the key. */
        if (!tenure_pause(lease, &sandbox, LEASE_PAUSED, error))
            return false;
        lease_end(lease);
        return report("disowned", lease);
    }
    if (duty == DUTY_DOZE) {
        if (!tenure_pause(lease, &sandbox, LEASE_DOZING, error))
            return false;
        metrics->paused_idle++;
        return report("paused_idle", lease);
    }
    return true;
}

static void *run_errand(void *context)
{
    scoped_free struct errand *errand = context;
    struct error error;
    bool done = attend(errand->lease, &error);
    if (!done)
        log_notice(error.message);
    lease_end_attending(errand->lease, done ? 0 : log_now() + RETRY_MILLISECONDS);
    lease_release(&errand->lease);
    errand->keeper->workers--;
    return NULL;
}

/* A guest can make this wait, so each lease gets a thread of its own. */
static void dispatch(struct keeper *keeper, struct lease *lease)
{
    if (!lease_begin_attending(lease))
        return;
    struct errand *errand = allocate(1, sizeof *errand);
    *errand = (struct errand){keeper, lease_hold(lease)};
    keeper->workers++;
    if (!threads_start(run_errand, errand))
        run_errand(errand);
}

static void tick(struct keeper *keeper)
{
    scoped_lease_list struct lease_list list = leases_list(keeper->service->leases, NULL);
    for (size_t index = 0; index < list.count; index++) {
        if (find_duty(list.items[index]) != DUTY_NONE)
            dispatch(keeper, list.items[index]);
    }
    for (size_t done = 0; done < SURVEYS_PER_TICK && done < list.count; done++) {
        struct lease *lease = list.items[keeper->next_survey++ % list.count];
        if (!tenure_is_in_line(lease))
            dispatch(keeper, lease);
    }
}

static void await_workers(const struct keeper *keeper)
{
    while (keeper->workers > 0)
        usleep(TICK_MICROSECONDS / 10);
}

static void *keep(void *context)
{
    struct keeper *keeper = context;
    for (; !keeper->stopping; usleep(TICK_MICROSECONDS))
        tick(keeper);
    await_workers(keeper);
    if (keeper->service->leaves_none_running) {
        tick(keeper);
        await_workers(keeper);
    }
    return NULL;
}

struct keeper *keeper_start(struct service *service, struct error *error)
{
    scoped_free struct keeper *keeper = allocate(1, sizeof *keeper);
    keeper->service = service;
    if ((errno = pthread_create(&keeper->thread, NULL, keep, keeper)) == 0)
        return take_pointer(&keeper);
    error_set_errno(error, "cannot start a thread");
    return NULL;
}

void keeper_destroy(struct keeper *keeper)
{
    keeper->stopping = true;
    pthread_join(keeper->thread, NULL);
    free(keeper);
}
