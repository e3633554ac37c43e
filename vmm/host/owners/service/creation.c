/* New sandboxes for a client: claimed from a pool, restored from a snapshot, or forked. */

#include <errno.h>

#include "vmm/base/document.h"
#include "vmm/host/life/create.h"
#include "vmm/host/owners/service/holdings.h"
#include "vmm/host/owners/service/tenure.h"
#include "vmm/host/saves/snapshots.h"

static void add_label(struct text_list *labels, const char *name, const char *value)
{
    text_list_take(labels, text_format("%s=%s", name, value));
}

static bool claim(const struct tenant *tenant, const struct order *order, struct sandbox *sandbox,
                  struct error *error)
{
    scoped_text_list struct text_list labels = {0};
    add_label(&labels, KEY_LABEL, tenant->key);
    bool narrows = order->narrowing.blocked.count + order->narrowing.exempt.count > 0;
    const struct pool_claim claim = {.pool = order->wish.template,
                                     .environment = order->environment,
                                     .labels = labels,
                                     .workspace = order->workspace,
                                     .narrowing = narrows ? &order->narrowing : NULL,
                                     .impatient = order->impatient,
                                     .has_gone = order->has_gone,
                                     .context = order->context};
    if (pools_claim(tenant->service->pools, &claim, sandbox, error))
        return true;
    if (claim.impatient && error->code == EBUSY)
        error->code = EREMOTE;
    return false;
}

/* Allocated, or NULL. */
static char *policy_of(struct service *service, const char *pool)
{
    lock_for_scope(&service->mutex);
    return document_get_text(service->policies, pool ?: "");
}

/*
 * A snapshot grants nothing: its workspace must be one that a client may have today. No other can
 * be named, as that path would be resolved again later, when a link may have taken its place.
 */
static bool check_workspace(const struct tenant *tenant, const struct order *order,
                            const struct specification *saved, struct error *error)
{
    if ((order->workspace && !text_equal(order->workspace, saved->workspace)) ||
        (saved->mode != WORKSPACE_NONE && !saved->workspace))
        return refusal(error, EINVAL,
                       "%s can have only the workspace that it was taken with on this machine",
                       order->wish.template);
    if (!saved->workspace)
        return true;
    concealment_add(tenant->concealment, saved->workspace, "<workspace>");
    scoped_free char *now =
        pools_resolve_workspace(tenant->service->pools, saved->workspace, error);
    return now && (text_equal(now, saved->workspace) ||
                   refusal(error, EACCES, "the workspace of %s has moved; put it back",
                           order->wish.template));
}

static bool restore(const struct tenant *tenant, const struct order *order, struct sandbox *sandbox,
                    struct error *error)
{
    struct service *service = tenant->service;
    scoped_free char *name = holdings_snapshot_name(service, tenant->key, order->wish.template);
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    if (!store_check_name(name, error) ||
        (!snapshot_open(&snapshot, service->runtime, name, error) && error->code == ENOENT))
        return refusal(error, ENOENT,
                       "the template '%.80s' is neither a pool nor a snapshot of this key; "
                       "`cordon pool ls` lists the pools",
                       order->wish.template);
    if (!snapshot.name)
        return false;
    const struct specification *saved = &snapshot.specification;
    const char *pool = specification_label(saved, POOL_LABEL);
    scoped_free char *policy_path = policy_of(service, pool);
    struct sandbox_request request = {.policy_path = policy_path,
                                      .node = service->node,
                                      .unguessable_name = true,
                                      .cold = order->cold,
                                      .skip_setup = true,
                                      .narrowing = &order->narrowing,
                                      .created = sandbox_take_over,
                                      .context = sandbox};
    scoped_text_list struct text_list labels = {0};
    add_label(&labels, KEY_LABEL, tenant->key);
    if (pool)
        add_label(&labels, POOL_LABEL, pool);
    request.labels = labels;
    request.environment = order->environment;
    request.hides_host_path = !order->workspace;
    scoped_reservation struct reservation reservation = {0};
    bool made = check_workspace(tenant, order, saved, error) &&
                (!specification_has_branch(saved) || holdings_check(tenant, error)) &&
                pools_reserve(service->pools, 1, saved->shape.memory, &reservation, error) &&
                sandbox_create_from(service->runtime, name, &request, error);
    if (made)
        pools_account(service->pools, &reservation, sandbox);
    return made || tenure_offer_boot("create it with the metadata cordon.memory: false", error);
}

static bool was_made_by(void *context, const struct lease *lease)
{
    const struct lease *wish = context;
    return text_equal(lease->key, wish->key) && text_equal(lease->idempotency, wish->idempotency);
}

static bool check_still_wanted(const struct order *order, struct error *error)
{
    return order->wish.idempotency || !order->has_gone(order->context) ||
           refusal(error, ECANCELED, "the client went away before its sandbox was ready");
}

static bool check_open(const struct service *service, struct error *error)
{
    return !service->draining ||
           refusal(error, ESHUTDOWN, "the service is shutting down; try again when it is back");
}

struct lease *tenant_create(const struct tenant *tenant, const struct order *order, bool *is_new,
                            struct error *error)
{
    struct service *service = tenant->service;
    struct lease wish = order->wish;
    wish.key = (char *)tenant->key;
    scoped_seats struct seats seats = {
        .key = tenant->key, .idempotency = order->wish.idempotency, .count = 1};
    bool seated = seats_take(&seats, service->leases, tenant->terms.most_sandboxes, error);
    /* Only now, as a twin that has just given up its seat has a lease. */
    struct lease *lease =
        wish.idempotency ? leases_search(service->leases, was_made_by, &wish) : NULL;
    *is_new = !lease;
    if (lease || !seated || !check_open(service, error))
        return lease;
    /* Nobody could be refused at the moment when it is paused, or its work is kept. */
    if ((order->wish.pauses_at_timeout || order->workspace) && !holdings_check(tenant, error))
        return NULL;
    bool pooled = pools_has(service->pools, order->wish.template);
    if (pooled && order->cold) {
        error_set(error,
                  "cordon.memory: false is for a snapshot, and this is a pool; leave it out");
        error->code = EINVAL;
        return NULL;
    }
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!(pooled ? claim : restore)(tenant, order, &sandbox, error))
        return NULL;
    if (tenure_check_narrowing(&sandbox, &order->narrowing, error) &&
        check_still_wanted(order, error))
        lease = leases_grant(service->leases, &wish, &seats, &sandbox, order->milliseconds, error);
    if (!lease)
        tenure_abandon(service, &sandbox);
    return lease;
}

struct birth {
    struct lease *parent;
    const struct litter *litter;
    struct seats *seats;
    struct reservation *reservation;
};

static void lease_fork(void *context, struct sandbox *sandbox)
{
    struct birth *birth = context;
    struct service *service = lease_service(birth->parent);
    struct lease wish = *birth->parent;
    wish.idempotency = NULL;
    pools_account(service->pools, birth->reservation, sandbox);
    struct error error;
    scoped_lease struct lease *lease = leases_grant(service->leases, &wish, birth->seats, sandbox,
                                                    birth->litter->milliseconds, &error);
    birth->litter->forked(birth->litter->context, lease, &error);
    if (!lease)
        tenure_abandon(service, sandbox);
}

bool tenant_fork(const struct tenant *tenant, struct lease *parent, const struct litter *litter,
                 struct error *error)
{
    struct service *service = tenant->service;
    scoped_seats struct seats seats = {.key = tenant->key, .count = litter->count};
    scoped_reservation struct reservation reservation = {0};
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_request struct sandbox_request request = {
        .count = litter->count,
        .checkpoint = litter->checkpoint,
        .node = service->node,
        .unguessable_name = true,
        .created = lease_fork,
        .context = &(struct birth){parent, litter, &seats, &reservation}};
    add_label(&request.labels, FORK_LABEL, parent->name);
    uint64_t pause;
    lease_touch(parent);
    return check_open(service, error) &&
           seats_take(&seats, service->leases, tenant->terms.most_sandboxes, error) &&
           holdings_check(tenant, error) &&
           pools_reserve(service->pools, litter->count, parent->memory, &reservation, error) &&
           tenure_open(parent, &sandbox, SANDBOX_CHANGE, error) &&
           sandbox_fork(&sandbox, &request, &pause, error);
}
