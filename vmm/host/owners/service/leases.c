/* What a client does with a sandbox that it has: interface/leases.h, and a part of tenants.h. */

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "vmm/base/clock.h"
#include "vmm/base/document.h"
#include "vmm/host/grants/network.h"
#include "vmm/host/grants/policy_report.h"
#include "vmm/host/launch/amendments.h"
#include "vmm/host/owners/service/adoption.h"
#include "vmm/host/owners/service/holdings.h"

bool tenant_authenticate(struct tenant *tenant, const char *secret)
{
    struct key key;
    if (!keyring_check(tenant->service->keyring, secret, &key))
        return false;
    memcpy(tenant->key, key.identifier, sizeof tenant->key);
    tenant->terms = service_terms(tenant->service);
    tenant->terms.most_sandboxes = key.most_sandboxes ?: tenant->terms.most_sandboxes;
    tenant->terms.most_bytes = key.most_bytes ?: tenant->terms.most_bytes;
    return true;
}

struct lease *tenant_find_lease(const struct tenant *tenant, const char *name, bool even_if_over,
                                struct error *error)
{
    scoped_lease struct lease *lease = leases_find_any(tenant->service->leases, name);
    /* By the clock, or a queue of requests for its lock could keep the keeper from ending it. */
    if (lease && text_equal(lease->key, tenant->key) && (even_if_over || !lease_has_run_out(lease)))
        return take_pointer(&lease);
    (void)refusal(error, ENOENT, "the sandbox %.80s was not found; it was killed, or it expired",
                  name);
    return NULL;
}

struct lease_list tenant_list_leases(const struct tenant *tenant, bool thoroughly)
{
    if (thoroughly)
        adoption_take_strays(tenant->service);
    return leases_list(tenant->service->leases, tenant->key);
}

bool lease_inspect(struct lease *lease, bool even_if_over, struct lease_view *view,
                   struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!(even_if_over ? tenure_open_work : tenure_open)(lease, &sandbox, SANDBOX_PEEK, error))
        return false;
    struct standing standing = lease_standing(lease);
    enum sandbox_state state = sandbox_state(&sandbox);
    *view = (struct lease_view){
        .runs =
            state == SANDBOX_RUNNING || (state == SANDBOX_PAUSED && standing.phase == LEASE_DOZING),
        .has_branch = specification_has_branch(&sandbox.specification),
        .kept = sandbox.kept,
        .stored = sandbox.kept ? holdings_weigh(&sandbox) : 0,
        .end =
            sandbox.deadline ? MIN(standing.deadline, sandbox.deadline * 1000) : standing.deadline,
    };
    return true;
}

bool lease_read_network(struct lease *lease, struct narrowing *narrowing, bool *open,
                        struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_access struct access access = {0};
    if (!tenure_open(lease, &sandbox, SANDBOX_USE, error) ||
        !network_read_access(&sandbox, &access, error))
        return false;
    *open = access_is_open(&access);
    *narrowing = access.narrowing;
    access.narrowing = (struct narrowing){0};
    return true;
}

bool lease_measure(struct lease *lease, struct guest_usage *usage, bool *runs, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!tenure_open(lease, &sandbox, SANDBOX_USE, error))
        return false;
    *runs = sandbox_state(&sandbox) == SANDBOX_RUNNING;
    scoped_fd int stream = *runs ? sandbox_reach(&sandbox, error) : -1;
    return !*runs || (stream >= 0 && guest_measure(stream, usage, error));
}

bool lease_narrow(struct lease *lease, const struct narrowing *narrowing, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    return tenure_open(lease, &sandbox, SANDBOX_CHANGE, error) &&
           tenure_check_narrowing(&sandbox, narrowing, error) &&
           amendments_narrow(&sandbox, narrowing, error);
}

bool lease_connect(struct lease *lease, int64_t milliseconds, bool must_be_paused, bool cold,
                   bool *was_paused, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    lease_touch(lease);
    if (!tenure_open(lease, &sandbox, SANDBOX_CHANGE, error))
        return false;

    /* To a client, one that is dozing is running, and one that has stopped is paused. */
    struct standing standing = lease_standing(lease);
    *was_paused = standing.phase == LEASE_PAUSED || sandbox_state(&sandbox) == SANDBOX_STOPPED;
    if (must_be_paused && !*was_paused)
        return refusal(error, EAGAIN, "the sandbox %s is already running", lease->name);
    return tenure_resume(
        lease, &sandbox,
        MAX(clock_epoch_milliseconds() + milliseconds, *was_paused ? 0 : standing.deadline), cold,
        error);
}

bool lease_move_deadline(struct lease *lease, int64_t milliseconds, bool may_shorten,
                         struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!tenure_open(lease, &sandbox, SANDBOX_USE, error))
        return false;
    struct standing standing = lease_standing(lease);
    if (standing.phase == LEASE_PAUSED)
        return refusal(error, EAGAIN,
                       "the sandbox %s is paused, and so does not expire; connect to it first",
                       lease->name);
    int64_t deadline =
        MAX(clock_epoch_milliseconds() + milliseconds, may_shorten ? 0 : standing.deadline);
    return lease_update(lease, standing.phase, deadline, error);
}

bool lease_kill(struct lease *lease, bool even_if_over, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!(even_if_over ? tenure_open_work : tenure_open)(lease, &sandbox, SANDBOX_CHANGE, error) ||
        !sandbox_purge(&sandbox, error))
        return false;
    lease_end(lease);
    pools_release(lease_service(lease)->pools, lease->name);
    return true;
}

bool tenant_pause(const struct tenant *tenant, struct lease *lease, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!tenure_open(lease, &sandbox, SANDBOX_CHANGE, error))
        return false;
    if (lease_standing(lease).phase == LEASE_PAUSED)
        return refusal(error, EAGAIN, "the sandbox %s is already paused", lease->name);
    return holdings_check(tenant, error) && tenure_pause(lease, &sandbox, LEASE_PAUSED, error);
}

json_t *tenant_report_policy(const struct tenant *tenant, struct lease *lease, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!tenure_open(lease, &sandbox, SANDBOX_USE, error))
        return NULL;
    const struct specification *specification = &sandbox.specification;
    struct concealment *concealment = tenant->concealment;
    concealment->all = true;
    if (specification->workspace)
        concealment_add(concealment, specification->workspace, "<workspace>");
    json_t *report = policy_report_sandbox(&sandbox, error);
    if (!report)
        return NULL;
    concealment_apply_to_report(concealment, report);
    const char *given = specification->hides_host_path ? NULL : specification->workspace;
    json_object_set_new(report, "workspace", document_text(given));
    return report;
}
