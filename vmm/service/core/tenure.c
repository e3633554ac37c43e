#include "vmm/service/core/tenure.h"

#include <string.h>
#include <sys/param.h>

#include "vmm/sandbox/document.h"
#include "vmm/service/core/log.h"
#include "vmm/service/core/refusal.h"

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
    enum sandbox_state state = sandbox_state(sandbox);
    if (state == SANDBOX_RUNNING)
        return LEASE_RUNNING;
    return state == SANDBOX_PAUSED && phase == LEASE_RUNNING ? LEASE_PAUSED : phase;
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

static bool open_own(struct lease *lease, struct sandbox *sandbox, enum sandbox_access access,
                     struct error *error)
{
    struct service *service = lease_service(lease);
    sandbox_close(sandbox);
    if (sandbox_open(sandbox, service->runtime, lease->name, access, error)) {
        if (text_equal(sandbox->identifier, lease->identifier))
            return true;
    } else if (error->code != ENOENT) {
        return false;
    }
    sandbox_close(sandbox);
    lease_end(lease);
    return refusal(error, ENOENT, "the sandbox %s was not found; it was killed, or it expired",
                   lease->name);
}

bool tenure_open(struct lease *lease, struct sandbox *sandbox, enum sandbox_access access,
                 struct error *error)
{
    if (!open_own(lease, sandbox, access, error))
        return false;
    if (access != SANDBOX_PEEK)
        bring_into_line(lease, sandbox);
    return true;
}

bool tenure_is_in_line(struct lease *lease)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    struct error ignored;
    enum lease_phase phase = lease_standing(lease).phase;
    return open_own(lease, &sandbox, SANDBOX_PEEK, &ignored) && !sandbox_has_expired(&sandbox) &&
           true_phase(phase, &sandbox) == phase;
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

bool tenure_kill(struct lease *lease, struct sandbox *sandbox, struct error *error)
{
    if (!sandbox_remove(sandbox, error))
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
    while (open_own(lease, sandbox, SANDBOX_USE, error)) {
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

/* A fork by the command line inherits the labels, but they do not name its own parent. */
static bool was_made_by_service(const struct sandbox *sandbox)
{
    return !sandbox->parent ||
           text_equal(sandbox->parent, tenure_label(&sandbox->specification, FORK_LABEL));
}

/*
 * The service died between a claim and its lease, or the power failed. The sandbox gets a new
 * lease, by which its owner can find it.
 */
static void adopt_stray(struct service *service, const char *name)
{
    scoped_lease struct lease *lease = leases_find(service->leases, name);
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    struct error error;
    if (lease || !sandbox_open(&sandbox, service->runtime, name, SANDBOX_PEEK, &error))
        return;
    const char *key = tenure_label(&sandbox.specification, KEY_LABEL);
    if (!key || !was_made_by_service(&sandbox) || keyring_is_revoked(service->keyring, key))
        return;
    scoped_json json_t *metadata = json_object();
    const struct lease wish = {
        .key = (char *)key,
        .traffic_token = (char *)"",
        .template = (char *)(tenure_label(&sandbox.specification, POOL_LABEL) ?: ""),
        .metadata = metadata,
        .pauses_at_timeout = true, /* nobody knows whether it holds work */
    };
    lease = leases_grant(service->leases, &wish, NULL, &sandbox,
                         service_terms(service).lease_default, &error);
    if (!lease)
        log_notice(error.message);
}

bool tenure_adopt_all(struct service *service, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!leases_load(service->leases, error) || !sandbox_list(service->runtime, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++)
        adopt_stray(service, names.items[index]);
    scoped_lease_list struct lease_list list = leases_list(service->leases, NULL);
    for (size_t index = 0; index < list.count; index++) {
        scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
        struct error gone;
        if (!open_own(list.items[index], &sandbox, SANDBOX_PEEK, &gone))
            continue;
        enum sandbox_state state = sandbox_state(&sandbox);
        if (state == SANDBOX_RUNNING)
            pools_account(service->pools, NULL, &sandbox);
        log_event("adopted", json_pack("{ss ss}", "sandbox", sandbox.name, "state",
                                       sandbox_state_name(state)));
    }
    return true;
}
