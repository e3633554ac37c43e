/* New sandboxes: claimed from a pool, restored from a snapshot, or forked. */
#include "vmm/front/service/api.h"

#include <string.h>

#include "vmm/base/clock.h"
#include "vmm/front/service/core/holdings.h"
#include "vmm/front/service/fields.h"
#include "vmm/host/life/create.h"
#include "vmm/host/saves/snapshots.h"

/* Metadata is all that an unmodified client can add to a request. */
#define METADATA_WORKSPACE "cordon.workspace"
/* From a proxy that has other nodes to try, and does so on a 503. */
#define HEADER_ELSEWHERE "Cordon-Try-Elsewhere"

enum {
    FORK_LIMIT = 20,
    IDEMPOTENCY_LIMIT = 255,
};

/* What a request to create asks for. */
struct order {
    struct lease wish; /* borrows all but the metadata */
    int64_t milliseconds;
    struct text_list environment;
    struct text_list labels;
    struct narrowing narrowing;
    const char *workspace;
};

static void order_clear(struct order *order)
{
    json_decref(order->wish.metadata);
    text_list_clear(&order->environment);
    text_list_clear(&order->labels);
    narrowing_clear(&order->narrowing);
}

static void add_label(struct text_list *labels, const char *name, const char *value)
{
    scoped_free char *label = text_format("%s=%s", name, value);
    text_list_add(labels, label);
}

static bool read_environment(json_t *body, struct text_list *environment, struct error *error)
{
    json_t *pairs = NULL;
    if (!field_pairs(body, "envVars", &pairs, error))
        return false;
    for (void *at = json_object_iter(pairs); at; at = json_object_iter_next(pairs, at)) {
        const char *name = json_object_iter_key(at);
        if (!name[0] || strchr(name, '='))
            return refusal(error, EINVAL, "a name in envVars is empty or has an '='");
    }
    document_get_pairs(body, "envVars", environment);
    return true;
}

static bool read_metadata(json_t *body, struct order *order, struct error *error)
{
    json_t *metadata = NULL;
    if (!field_pairs(body, "metadata", &metadata, error))
        return false;
    order->wish.metadata = json_incref(metadata) ?: json_object();
    return field_text(metadata, METADATA_WORKSPACE, &order->workspace, error);
}

static bool read_idempotency(struct call *call, struct order *order, struct error *error)
{
    const char *text = http_header(call->request, "Idempotency-Key");
    scoped_json json_t *valid = json_string(text ?: "");
    order->wish.idempotency = (char *)text;
    return (valid && json_string_length(valid) <= IDEMPOTENCY_LIMIT) ||
           refusal(error, EINVAL, "Idempotency-Key must be text of at most %d bytes",
                   IDEMPOTENCY_LIMIT);
}

static bool read_order(struct call *call, struct order *order, struct error *error)
{
    static const char *const unimplemented[] = {"mcp", "iam", "volumeMounts", NULL};
    json_t *body = call->body, *network = NULL, *resuming = NULL;
    const char *template = CONFIGURATION_DEFAULT_POOL;
    bool public = true;
    struct lease *wish = &order->wish;
    order->milliseconds = call->terms.lease_default;
    if (!field_text(body, "templateID", &template, error) ||
        !field_duration(body, "timeout", call->terms.lease_maximum, &order->milliseconds, error) ||
        !field_flag(body, "autoPause", &wish->pauses_at_timeout, error) ||
        !field_refuse_dropping_memory(body, "autoPauseMemory", error) ||
        !field_object(body, "autoResume", &resuming, error) ||
        !field_flag(resuming, "enabled", &wish->resumes_on_traffic, error) ||
        !field_object(body, "network", &network, error) ||
        !field_flag(network, "allowPublicTraffic", &public, error) ||
        !field_refuse_unimplemented(body, unimplemented, error) ||
        !api_read_narrowing(call, network, &order->narrowing, error) ||
        !read_environment(body, &order->environment, error) || !read_metadata(body, order, error) ||
        !read_idempotency(call, order, error))
        return false;
    wish->key = (char *)call->key;
    wish->template = (char *)template;
    wish->traffic_token = public ? NULL : (char *)"";
    add_label(&order->labels, KEY_LABEL, call->key);
    return true;
}

static bool has_gone(void *request)
{
    return http_client_has_gone(request);
}

static bool claim(struct call *call, const struct order *order, struct sandbox *sandbox,
                  struct error *error)
{
    bool narrows = order->narrowing.blocked.count + order->narrowing.exempt.count > 0;
    const struct pool_claim claim = {.pool = order->wish.template,
                                     .environment = order->environment,
                                     .labels = order->labels,
                                     .workspace = order->workspace,
                                     .narrowing = narrows ? &order->narrowing : NULL,
                                     .impatient =
                                         http_header(call->request, HEADER_ELSEWHERE) != NULL,
                                     .has_gone = has_gone,
                                     .context = call->request};
    if (pools_claim(call->service->pools, &claim, sandbox, error))
        return true;
    if (claim.impatient && error->code == EBUSY)
        error->code = EREMOTE;
    return false;
}

/*
 * A snapshot grants nothing: its workspace must be one that a client may have today. No other can
 * be named, as that path would be resolved again later, when a link may have taken its place.
 */
static bool check_workspace(struct call *call, const struct order *order,
                            const struct specification *saved, struct error *error)
{
    if ((order->workspace && !text_equal(order->workspace, saved->workspace)) ||
        (saved->mode != WORKSPACE_NONE && !saved->workspace))
        return refusal(error, EINVAL,
                       "%s can have only the workspace that it was taken with on this machine",
                       order->wish.template);
    if (!saved->workspace)
        return true;
    concealment_add(http_concealment(call->request), saved->workspace, "<workspace>");
    scoped_free char *now = pools_resolve_workspace(call->service->pools, saved->workspace, error);
    return now && (text_equal(now, saved->workspace) ||
                   refusal(error, EACCES, "the workspace of %s has moved; put it back",
                           order->wish.template));
}

static bool restore(struct call *call, const struct order *order, struct sandbox *sandbox,
                    struct error *error)
{
    struct service *service = call->service;
    scoped_free char *name = holdings_snapshot_name(service, call->key, order->wish.template);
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
    const char *pool = tenure_label(saved, POOL_LABEL);
    scoped_free char *policy_path = service_pool_policy(service, pool);
    struct sandbox_request request = {.policy_path = policy_path,
                                      .node = service->node,
                                      .unguessable_name = true,
                                      .skip_setup = true,
                                      .narrowing = &order->narrowing,
                                      .created = sandbox_take_over,
                                      .context = sandbox};
    scoped_text_list struct text_list labels = {0};
    text_list_extend(&labels, &order->labels);
    if (pool)
        add_label(&labels, POOL_LABEL, pool);
    request.specification.labels = labels;
    request.specification.environment = order->environment;
    request.specification.hides_host_path = !order->workspace;
    scoped_reservation struct reservation reservation = {0};
    bool made = check_workspace(call, order, saved, error) &&
                (!specification_has_branch(saved) ||
                 holdings_check(service, call->key, call->terms.most_bytes, error)) &&
                pools_reserve(service->pools, 1, saved->shape.memory, &reservation, error) &&
                sandbox_create_from(service->runtime, name, &request, error);
    if (made)
        pools_account(service->pools, &reservation, sandbox);
    return made;
}

static bool was_made_by(void *context, const struct lease *lease)
{
    const struct lease *wish = context;
    return text_equal(lease->key, wish->key) && text_equal(lease->idempotency, wish->idempotency);
}

static struct lease *find_earlier(struct call *call, struct order *order)
{
    return order->wish.idempotency ? leases_search(call->service->leases, was_made_by, &order->wish)
                                   : NULL;
}

static bool check_still_wanted(struct call *call, const struct order *order, struct error *error)
{
    return order->wish.idempotency || !http_client_has_gone(call->request) ||
           refusal(error, ECANCELED, "the client went away before its sandbox was ready");
}

static bool check_open(const struct service *service, struct error *error)
{
    return !service->draining ||
           refusal(error, ESHUTDOWN, "the service is shutting down; try again when it is back");
}

static struct lease *fulfil(struct call *call, struct order *order, struct error *error)
{
    struct service *service = call->service;
    int64_t began = clock_nanoseconds(CLOCK_MONOTONIC);
    scoped_seats struct seats seats = {
        .key = call->key, .idempotency = order->wish.idempotency, .count = 1};
    bool seated = seats_take(&seats, service->leases, call->terms.most_sandboxes, error);
    /* Only now, as a twin that has just given up its seat has a lease. */
    struct lease *lease = find_earlier(call, order);
    if (lease || !seated || !check_open(service, error))
        return lease;
    /* Nobody could be refused at the moment when it is paused, or its work is kept. */
    if ((order->wish.pauses_at_timeout || order->workspace) &&
        !holdings_check(service, call->key, call->terms.most_bytes, error))
        return NULL;
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!(pools_has(service->pools, order->wish.template) ? claim : restore)(call, order, &sandbox,
                                                                             error))
        return NULL;
    if (api_check_narrowing(&sandbox, &order->narrowing, error) &&
        check_still_wanted(call, order, error))
        lease = leases_grant(service->leases, &order->wish, &seats, &sandbox, order->milliseconds,
                             error);
    if (lease)
        metrics_count_creation(&service->metrics, clock_nanoseconds(CLOCK_MONOTONIC) - began);
    else
        tenure_abandon(service, &sandbox);
    return lease;
}

bool api_create(struct call *call, struct error *error)
{
    scoped(order_clear) struct order order = {0};
    if (!read_order(call, &order, error) || !(call->lease = fulfil(call, &order, error)))
        return false;
    http_note(call->request, "sandbox", call->lease->name);
    http_note(call->request, "template", call->lease->template);
    return api_reply(call, 201, api_describe_connection(call, call->lease));
}

struct litter {
    struct call *call;
    struct seats *seats;
    struct reservation *reservation;
    int64_t milliseconds;
    json_t *results;
};

static void add_failure(struct call *call, json_t *results, struct error *error)
{
    error_advise(error);
    json_array_append_new(results,
                          json_pack("{s{si so}}", "error", "code", api_status_of(error), "message",
                                    http_error_text(call->request, error->message)));
}

static void lease_fork(void *context, struct sandbox *sandbox)
{
    struct litter *litter = context;
    struct service *service = litter->call->service;
    struct lease wish = *litter->call->lease;
    wish.idempotency = NULL;
    pools_account(service->pools, litter->reservation, sandbox);
    struct error error;
    scoped_lease struct lease *lease =
        leases_grant(service->leases, &wish, litter->seats, sandbox, litter->milliseconds, &error);
    if (lease) {
        json_array_append_new(
            litter->results,
            json_pack("{so}", "sandbox", api_describe_connection(litter->call, lease)));
    } else {
        add_failure(litter->call, litter->results, &error);
        tenure_abandon(service, sandbox);
    }
}

bool api_fork(struct call *call, struct error *error)
{
    struct service *service = call->service;
    int64_t count = 1, milliseconds = call->terms.lease_default;
    if (!field_integer(call->body, "count", 1, FORK_LIMIT, &count, error) ||
        !field_duration(call->body, "timeout", call->terms.lease_maximum, &milliseconds, error))
        return false;
    scoped_seats struct seats seats = {.key = call->key, .count = count};
    scoped_reservation struct reservation reservation = {0};
    scoped_sandbox struct sandbox parent = SANDBOX_CLOSED;
    lease_touch(call->lease);
    if (!check_open(service, error) ||
        !seats_take(&seats, service->leases, call->terms.most_sandboxes, error) ||
        !holdings_check(service, call->key, call->terms.most_bytes, error) ||
        !pools_reserve(service->pools, count, call->lease->memory, &reservation, error) ||
        !tenure_open(call->lease, &parent, SANDBOX_CHANGE, error))
        return false;
    scoped_json json_t *results = json_array();
    struct litter litter = {call, &seats, &reservation, milliseconds, results};
    scoped_text_list struct text_list labels = {0};
    add_label(&labels, FORK_LABEL, parent.name);
    const struct sandbox_request request = {.specification.labels = labels,
                                            .count = count,
                                            .node = service->node,
                                            .unguessable_name = true,
                                            .created = lease_fork,
                                            .context = &litter};
    uint64_t pause;
    if (!sandbox_fork(&parent, &request, &pause, error) && json_array_size(results) == 0)
        return false;
    while (json_array_size(results) < (size_t)count)
        add_failure(call, results, error);
    return api_reply(call, 201, json_incref(results));
}
