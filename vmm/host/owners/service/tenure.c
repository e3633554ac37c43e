#include "vmm/host/owners/service/tenure.h"

#include <string.h>
#include <sys/param.h>

#include "vmm/base/clock.h"
#include "vmm/base/document.h"
#include "vmm/host/grants/network.h"
#include "vmm/host/life/kept.h"
#include "vmm/host/life/rollback.h"
#include "vmm/host/life/undo_budget.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/host/saves/saving.h"
#include "vmm/shared/network/pattern.h"

/* The command line may have paused or resumed it. One that has crashed keeps its phase. */
static enum lease_phase true_phase(enum lease_phase phase, const struct sandbox *sandbox)
{
    if (phase >= LEASE_ENDING)
        return phase;
    enum sandbox_state state = sandbox_state(sandbox);
    if (state == SANDBOX_RUNNING)
        return LEASE_RUNNING;
    if (state != SANDBOX_PAUSED || phase != LEASE_RUNNING)
        return phase;
    /* Nobody asked for the pause at the host's shutdown, so its lease runs on. */
    return instance_paused_itself(sandbox) ? LEASE_DOZING : LEASE_PAUSED;
}

/* A lease that was paused starts afresh. */
static int64_t deadline_on_waking(struct lease *lease)
{
    struct standing standing = lease_standing(lease);
    return standing.phase == LEASE_PAUSED
               ? clock_epoch_milliseconds() + service_terms(lease_service(lease)).lease_default
               : standing.deadline;
}

static void bring_into_line(struct lease *lease, const struct sandbox *sandbox)
{
    enum lease_phase phase = lease_standing(lease).phase;
    enum lease_phase truth = true_phase(phase, sandbox);
    if (truth == phase)
        return;
    if (truth == LEASE_RUNNING)
        pools_account(lease_service(lease)->pools, NULL, sandbox);
    struct error error;
    if (!lease_update(lease, truth, deadline_on_waking(lease), &error))
        runtime_notify(lease_service(lease)->runtime, "%s", error.message);
}

static void conclude(struct lease *lease, enum lease_phase phase)
{
    struct error error;
    if (!lease_update(lease, phase, MIN(lease_standing(lease).deadline, clock_epoch_milliseconds()),
                      &error))
        runtime_notify(lease_service(lease)->runtime, "%s", error.message);
}

static bool refuse_as_gone(const struct lease *lease, struct sandbox *sandbox, struct error *error)
{
    sandbox_close(sandbox);
    return refusal(error, ENOENT, "the sandbox %s was not found; it was killed, or it expired",
                   lease->name);
}

bool tenure_open_work(struct lease *lease, struct sandbox *sandbox, enum sandbox_access access,
                      struct error *error)
{
    sandbox_close(sandbox);
    if (!sandbox_open_exactly(sandbox, lease_service(lease)->runtime, lease->name,
                              lease->identifier, access, error)) {
        if (error->code != ENOENT)
            return false;
        lease_end(lease);
        return refuse_as_gone(lease, sandbox, error);
    }
    /* That may be the doing of `cordon gc`. */
    if (sandbox->kept)
        conclude(lease, LEASE_KEPT);
    else if (access != SANDBOX_PEEK)
        bring_into_line(lease, sandbox);
    return true;
}

bool tenure_open(struct lease *lease, struct sandbox *sandbox, enum sandbox_access access,
                 struct error *error)
{
    return tenure_open_work(lease, sandbox, access, error) &&
           (!lease_is_over(lease) || refuse_as_gone(lease, sandbox, error));
}

bool tenure_is_in_line(struct lease *lease)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    struct error ignored;
    enum lease_phase phase = lease_standing(lease).phase;
    return tenure_open_work(lease, &sandbox, SANDBOX_PEEK, &ignored) &&
           !sandbox_has_expired(&sandbox) && true_phase(phase, &sandbox) == phase;
}

bool tenure_offer_boot(const char *way, struct error *error)
{
    if (error->code == ENOEXEC)
        error_append(error, ", or as a client %s", way);
    return false;
}

bool tenure_resume(struct lease *lease, struct sandbox *sandbox, int64_t deadline, bool cold,
                   struct error *error)
{
    struct pools *pools = lease_service(lease)->pools;
    if (sandbox_state(sandbox) != SANDBOX_RUNNING) {
        scoped_reservation struct reservation reservation = {0};
        pools_release(pools, lease->name);
        if (!pools_reserve(pools, 1, sandbox->specification.shape.memory, &reservation, error) ||
            !sandbox_resume(sandbox, cold ? RESUMING_COLD : RESUMING_ONWARD, error))
            return tenure_offer_boot("connect with memory: false", error);
        pools_account(pools, &reservation, sandbox);
    }
    return lease_update(lease, LEASE_RUNNING, deadline, error);
}

bool tenure_pause(struct lease *lease, struct sandbox *sandbox, enum lease_phase phase,
                  struct error *error)
{
    int64_t deadline = lease_standing(lease).deadline;
    /* Written first: if we die in between, a sandbox that is found paused would not wake. */
    if (phase == LEASE_DOZING && !lease_update(lease, phase, deadline, error))
        return false;
    if (sandbox_state(sandbox) == SANDBOX_RUNNING && !sandbox_pause(sandbox, error)) {
        bring_into_line(lease, sandbox);
        return false;
    }
    pools_release(lease_service(lease)->pools, lease->name);
    return phase == LEASE_DOZING ||
           lease_update(lease, phase, MIN(deadline, clock_epoch_milliseconds()), error);
}

bool tenure_suspend(struct lease *lease, struct sandbox *sandbox, struct error *error)
{
    if (tenure_pause(lease, sandbox, LEASE_PAUSED, error))
        return true;
    if (sandbox_state(sandbox) != SANDBOX_RUNNING)
        return false;
    runtime_notify(sandbox->runtime, "%s is stopped instead of paused: %s", lease->name,
                   error->message);
    saving_put_away(sandbox);
    return tenure_pause(lease, sandbox, LEASE_PAUSED, error);
}

bool tenure_expire(struct lease *lease, struct sandbox *sandbox, struct error *error)
{
    /* First, as a guest can be slow to flush. */
    if (specification_has_branch(&sandbox->specification))
        conclude(lease, LEASE_ENDING);
    bool changed = kept_stop(sandbox);
    pools_release(lease_service(lease)->pools, lease->name);
    if (changed)
        return true;
    if (!sandbox_remove(sandbox, error))
        return false;
    lease_end(lease);
    return true;
}

bool tenure_retire(struct lease *lease, struct sandbox *sandbox, struct error *error)
{
    enum kept_verdict verdict;
    if (!kept_retire(sandbox, &verdict, error)) {
        struct error gone;
        /* It was unlocked for a while, in which its client may have deleted it. */
        return !tenure_open_work(lease, sandbox, SANDBOX_PEEK, &gone) && gone.code == ENOENT;
    }
    if (verdict == KEPT_WORK)
        conclude(lease, LEASE_KEPT);
    else
        lease_end(lease);
    if (verdict == KEPT_ASIDE)
        undo_budget_enforce(sandbox->runtime);
    return true;
}

bool tenure_rollback(struct lease *lease, struct sandbox *sandbox, const char *snapshot, bool cold,
                     struct error *error)
{
    struct pools *pools = lease_service(lease)->pools;
    scoped_reservation struct reservation reservation = {0};
    bool running = sandbox_state(sandbox) == SANDBOX_RUNNING;
    if ((!running && !pools_reserve(pools, 1, lease->memory, &reservation, error)) ||
        !sandbox_rollback(sandbox, snapshot, false, cold, error))
        return tenure_offer_boot("roll back with memory: false", error);
    pools_account(pools, running ? NULL : &reservation, sandbox);
    return lease_update(lease, LEASE_RUNNING, deadline_on_waking(lease), error);
}

void tenure_abandon(struct service *service, struct sandbox *sandbox)
{
    struct error error;
    if (!sandbox_remove(sandbox, &error))
        runtime_notify(service->runtime, "%s", error.message);
    pools_release(service->pools, sandbox->name);
}

static bool check_wakes(struct lease *lease, const struct sandbox *sandbox, struct error *error)
{
    if (sandbox_state(sandbox) == SANDBOX_STOPPED) {
        scoped_json json_t *description = sandbox_describe(sandbox);
        scoped_free char *reason = document_get_text(description, "stop_reason");
        return refusal(error, EAGAIN,
                       "the sandbox %s has stopped (%s); connect to it to boot it again",
                       lease->name, reason ?: "for no known reason");
    }
    return lease_standing(lease).phase != LEASE_PAUSED || lease->resumes_on_traffic ||
           refusal(error, EAGAIN, "the sandbox %s is paused; connect to it to resume it",
                   lease->name);
}

struct sandbox *lease_open_running(struct lease *lease, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    lease_touch(lease);
    while (tenure_open(lease, &sandbox, SANDBOX_USE, error)) {
        if (sandbox_state(&sandbox) == SANDBOX_RUNNING)
            return sandbox_hand_out(&sandbox);
        if (!tenure_open(lease, &sandbox, SANDBOX_CHANGE, error) ||
            !check_wakes(lease, &sandbox, error) ||
            !tenure_resume(lease, &sandbox, deadline_on_waking(lease), false, error))
            break;
    }
    return NULL;
}

/* Whether some destination matches both, and is allowed. */
static bool meets(const struct access *access, const struct pattern *wanted, const char *granted)
{
    struct pattern grant;
    struct error ignored;
    if (!pattern_parse(granted, &grant, &ignored))
        return false;
    struct pattern asked = *wanted;
    asked.port = asked.port ?: grant.port;
    grant.port = grant.port ?: asked.port;
    const struct pattern *common = pattern_covers(&grant, &asked)   ? &asked
                                   : pattern_covers(&asked, &grant) ? &grant
                                                                    : NULL;
    return common && access_judge(access, common).kind == VERDICT_ALLOWED;
}

bool tenure_check_narrowing(const struct sandbox *sandbox, const struct narrowing *narrowing,
                            struct error *error)
{
    if (narrowing->exempt.count == 0)
        return true;
    scoped_access struct access access = {0};
    if (!network_read_access(sandbox, &access, error))
        return false;
    narrowing_clear(&access.narrowing);
    scoped_text_list struct text_list grants = {0};
    text_list_extend(&grants, &access.rules.allow);
    for (size_t index = 0; index < access.rules.secret_count; index++)
        text_list_add(&grants, access.rules.secrets[index].host);
    for (size_t index = 0; index < access.amendment_count; index++)
        text_list_add(&grants, access.amendments[index].pattern);
    for (size_t index = 0; index < narrowing->exempt.count; index++) {
        struct pattern wanted;
        if (!pattern_parse(narrowing->exempt.items[index], &wanted, error))
            return false;
        bool allowed = false;
        for (size_t grant = 0; grant < grants.count && !allowed; grant++)
            allowed = meets(&access, &wanted, grants.items[grant]);
        if (!allowed)
            return refusal(error, EACCES,
                           "allowOut has %s, which the service's policy does not allow; a client "
                           "can only narrow the network, so add it to the pool's policy",
                           narrowing->exempt.items[index]);
    }
    return true;
}
