#include "vmm/front/service/core/tenure.h"

#include <string.h>
#include <sys/param.h>

#include "vmm/base/document.h"
#include "vmm/front/service/core/log.h"
#include "vmm/front/service/core/refusal.h"
#include "vmm/host/life/kept.h"
#include "vmm/host/life/rollback.h"
#include "vmm/host/life/undo_budget.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/host/saves/saving.h"

const char *tenure_label(const struct specification *specification, const char *name)
{
    size_t length = strlen(name);
    for (size_t index = specification->labels.count; index-- > 0;) {
        const char *label = specification->labels.items[index];
        if (text_starts_with(label, name) && label[length] == '=')
            return label + length + 1;
    }
    return NULL;
}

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
               ? log_now() + service_terms(lease_service(lease)).lease_default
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
        log_notice(error.message);
}

static void conclude(struct lease *lease, enum lease_phase phase)
{
    struct error error;
    if (!lease_update(lease, phase, MIN(lease_standing(lease).deadline, log_now()), &error))
        log_notice(error.message);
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
    bool opened = sandbox_open(sandbox, lease_service(lease)->runtime, lease->name, access, error);
    if (!opened && error->code != ENOENT)
        return false;
    if (!opened || !text_equal(sandbox->identifier, lease->identifier)) {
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

bool tenure_resume(struct lease *lease, struct sandbox *sandbox, int64_t deadline,
                   struct error *error)
{
    struct pools *pools = lease_service(lease)->pools;
    if (sandbox_state(sandbox) != SANDBOX_RUNNING) {
        scoped_reservation struct reservation reservation = {0};
        pools_release(pools, lease->name);
        if (!pools_reserve(pools, 1, sandbox->specification.shape.memory, &reservation, error) ||
            !sandbox_resume(sandbox, false, error))
            return false;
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
    return phase == LEASE_DOZING || lease_update(lease, phase, MIN(deadline, log_now()), error);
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

bool tenure_kill(struct lease *lease, struct sandbox *sandbox, struct error *error)
{
    if (!sandbox_purge(sandbox, error))
        return false;
    lease_end(lease);
    pools_release(lease_service(lease)->pools, lease->name);
    return true;
}

bool tenure_rollback(struct lease *lease, struct sandbox *sandbox, const char *snapshot,
                     struct error *error)
{
    struct pools *pools = lease_service(lease)->pools;
    scoped_reservation struct reservation reservation = {0};
    bool running = sandbox_state(sandbox) == SANDBOX_RUNNING;
    if ((!running && !pools_reserve(pools, 1, lease->memory, &reservation, error)) ||
        !sandbox_rollback(sandbox, snapshot, false, error))
        return false;
    pools_account(pools, running ? NULL : &reservation, sandbox);
    return lease_update(lease, LEASE_RUNNING, deadline_on_waking(lease), error);
}

void tenure_abandon(struct service *service, struct sandbox *sandbox)
{
    struct error error;
    if (!sandbox_remove(sandbox, &error))
        log_notice(error.message);
    pools_release(service->pools, sandbox->name);
}

bool leases_admit(const char *key, struct http_request *request, bool for_port, struct error *error)
{
    scoped_free char *party = text_format("%s%s", key, for_port ? " ports" : "");
    return http_take_share(request, party, for_port ? 4 : 2) ||
           refusal(error, EBUSY, "%s as many requests under way as one key may; end some first",
                   for_port ? "this key's ports have" : "this key has");
}

bool lease_admit(const struct lease *lease, struct http_request *request, bool for_port,
                 struct error *error)
{
    return leases_admit(lease->key, request, for_port, error);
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

bool lease_open_running(struct lease *lease, struct sandbox *sandbox, struct error *error)
{
    lease_touch(lease);
    while (tenure_open(lease, sandbox, SANDBOX_USE, error)) {
        if (sandbox_state(sandbox) == SANDBOX_RUNNING)
            return true;
        if (!tenure_open(lease, sandbox, SANDBOX_CHANGE, error) ||
            !check_wakes(lease, sandbox, error) ||
            !tenure_resume(lease, sandbox, deadline_on_waking(lease), error))
            break;
    }
    sandbox_close(sandbox);
    return false;
}
