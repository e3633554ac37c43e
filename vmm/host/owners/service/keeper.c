#include "vmm/host/owners/service/keeper.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/base/threads.h"
#include "vmm/host/owners/service/adoption.h"

enum {
    TICK_MICROSECONDS = 250000,
    SURVEYS_PER_TICK = 8,
    TICKS_PER_ADOPTION = 20,
    RETRY_MILLISECONDS = 10000,
    /* A retirement boots a helper machine, for which the pools have given no room. */
    FEWEST_RETIREMENTS = 4,
    RETIREMENT_RETRY_MILLISECONDS = 600000,
};

struct keeper {
    struct service *service;
    pthread_t thread;
    atomic_bool stopping;
    atomic_uint workers;
    atomic_uint retirements;
    size_t next_survey, next_kept_survey;
};

struct errand {
    struct keeper *keeper;
    struct lease *lease;
    bool retires;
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
    if (standing.phase >= LEASE_ENDING)
        return DUTY_NONE;
    if (standing.phase != LEASE_PAUSED && standing.deadline <= clock_epoch_milliseconds())
        return DUTY_EXPIRE;
    bool idle = pause_idle && standing.idle_milliseconds >= pause_idle;
    if (standing.phase == LEASE_RUNNING && (idle || service->leaves_none_running))
        return DUTY_DOZE;
    return DUTY_NONE;
}

static bool report(const char *event, const struct lease *lease)
{
    lease_service(lease)->log(event,
                              json_pack("{ss ss}", "sandbox", lease->name, "key", lease->key));
    return true;
}

static bool attend(struct lease *lease, struct error *error)
{
    struct service *service = lease_service(lease);
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!tenure_open_work(lease, &sandbox, SANDBOX_CHANGE, error))
        return error->code == ENOENT;
    /* Asked again, now that nobody can extend the lease or use the sandbox. */
    enum duty duty = find_duty(lease);
    /* No pause gets round the policy's own time to live. */
    bool spent = sandbox_has_expired(&sandbox) && !lease_is_over(lease);
    if (spent || duty == DUTY_EXPIRE) {
        if (!(lease->pauses_at_timeout && !spent ? tenure_suspend : tenure_expire)(lease, &sandbox,
                                                                                   error))
            return false;
        service->expired++;
        return report("expired", lease);
    }
    if (duty == DUTY_DISOWN) {
        /* It may hold work, so it is left for whoever revoked the key. */
        if (!lease_is_over(lease) && !tenure_suspend(lease, &sandbox, error))
            return false;
        lease_end(lease);
        return report("disowned", lease);
    }
    if (duty == DUTY_DOZE) {
        if (!tenure_pause(lease, &sandbox, LEASE_DOZING, error))
            return false;
        service->paused_idle++;
        return report("paused_idle", lease);
    }
    return true;
}

static bool retire(struct lease *lease, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!tenure_open_work(lease, &sandbox, SANDBOX_CHANGE, error))
        return error->code == ENOENT;
    /* An earlier service was killed before it had stopped this one. */
    if (sandbox_state(&sandbox) == SANDBOX_RUNNING)
        return tenure_expire(lease, &sandbox, error);
    if (!tenure_retire(lease, &sandbox, error))
        return failure_within(error, "%s is left stopped, with all its files", lease->name);
    return lease_standing(lease).phase != LEASE_KEPT || report("kept", lease);
}

static void *run_errand(void *context)
{
    scoped_free struct errand *errand = context;
    struct error error;
    bool done = (errand->retires ? retire : attend)(errand->lease, &error);
    int64_t wait = errand->retires ? RETIREMENT_RETRY_MILLISECONDS : RETRY_MILLISECONDS;
    if (!done)
        runtime_notify(errand->keeper->service->runtime, "%s", error.message);
    lease_end_attending(errand->lease, done ? 0 : clock_epoch_milliseconds() + wait);
    lease_release(&errand->lease);
    errand->keeper->retirements -= errand->retires;
    errand->keeper->workers--;
    return NULL;
}

/* A guest can make this wait, so each lease gets a thread of its own. */
static void dispatch(struct keeper *keeper, struct lease *lease, bool retires)
{
    if (!lease_begin_attending(lease))
        return;
    struct errand *errand = allocate(1, sizeof *errand);
    *errand = (struct errand){keeper, lease_hold(lease), retires};
    keeper->workers++;
    keeper->retirements += retires;
    if (!threads_start(NULL, 0, run_errand, errand))
        run_errand(errand);
}

/* Kept work has turns of its own, as there may be so much that the rest would have to wait. */
static void survey(struct keeper *keeper, const struct lease_list *list, bool kept, size_t *next)
{
    for (size_t seen = 0, done = 0; done < SURVEYS_PER_TICK && seen < list->count; seen++) {
        struct lease *lease = list->items[(*next)++ % list->count];
        enum lease_phase phase = lease_standing(lease).phase;
        if (kept ? phase != LEASE_KEPT : phase >= LEASE_ENDING)
            continue;
        done++;
        if (!tenure_is_in_line(lease) || (kept && find_duty(lease) != DUTY_NONE))
            dispatch(keeper, lease, false);
    }
}

static void tick(struct keeper *keeper)
{
    scoped_lease_list struct lease_list list = leases_list(keeper->service->leases, NULL);
    unsigned most_retirements = keeper->stopping ? 0 : MAX(get_nprocs() / 2, FEWEST_RETIREMENTS);
    /* Oldest first. */
    for (size_t index = list.count; index-- > 0;) {
        struct lease *lease = list.items[index];
        enum lease_phase phase = lease_standing(lease).phase;
        if (phase == LEASE_ENDING ? keeper->retirements < most_retirements
                                  : phase != LEASE_KEPT && find_duty(lease) != DUTY_NONE)
            dispatch(keeper, lease, phase == LEASE_ENDING);
    }
    survey(keeper, &list, false, &keeper->next_survey);
    survey(keeper, &list, true, &keeper->next_kept_survey);
}

static void await_workers(const struct keeper *keeper)
{
    while (keeper->workers > 0)
        usleep(TICK_MICROSECONDS / 10);
}

static void *keep(void *context)
{
    struct keeper *keeper = context;
    for (unsigned ticks = 1; !keeper->stopping; ticks++, usleep(TICK_MICROSECONDS)) {
        tick(keeper);
        if (ticks % TICKS_PER_ADOPTION == 0)
            adoption_take_strays(keeper->service);
    }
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
