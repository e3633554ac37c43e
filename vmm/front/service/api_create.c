/* New sandboxes: claimed from a pool, restored from a snapshot, or forked. */
#include "vmm/front/service/api.h"

#include <string.h>

#include "vmm/base/clock.h"
#include "vmm/front/service/fields.h"

/* Metadata is all that an unmodified client can add to a request. */
#define METADATA_WORKSPACE "cordon.workspace"
#define METADATA_MEMORY "cordon.memory"
/* From a proxy that has other nodes to try, and does so on a 503. */
#define HEADER_ELSEWHERE "Cordon-Try-Elsewhere"

enum {
    FORK_LIMIT = 20,
    IDEMPOTENCY_LIMIT = 255,
};

static void order_clear(struct order *order)
{
    json_decref(order->wish.metadata);
    text_list_clear(&order->environment);
    narrowing_clear(&order->narrowing);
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
    const char *memory = "true";
    if (!field_text(metadata, METADATA_MEMORY, &memory, error))
        return false;
    order->cold = text_equal(memory, "false");
    if (!order->cold && !text_equal(memory, "true"))
        return refusal(error, EINVAL, "the metadata " METADATA_MEMORY " must be true or false");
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
    order->milliseconds = call->tenant.terms.lease_default;
    if (!field_text(body, "templateID", &template, error) ||
        !field_duration(body, "timeout", call->tenant.terms.lease_maximum, &order->milliseconds,
                        error) ||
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
    wish->template = (char *)template;
    wish->traffic_token = public ? NULL : (char *)"";
    return true;
}

static bool has_gone(void *request)
{
    return http_client_has_gone(request);
}

bool api_create(struct call *call, struct error *error)
{
    scoped(order_clear) struct order order = {
        .impatient = http_header(call->request, HEADER_ELSEWHERE) != NULL,
        .has_gone = has_gone,
        .context = call->request};
    int64_t began = clock_nanoseconds(CLOCK_MONOTONIC);
    bool is_new;
    if (!read_order(call, &order, error) ||
        !(call->lease = tenant_create(&call->tenant, &order, &is_new, error)))
        return false;
    if (is_new)
        metrics_count_creation(&call->endpoint->metrics,
                               clock_nanoseconds(CLOCK_MONOTONIC) - began);
    http_note(call->request, "sandbox", call->lease->name);
    http_note(call->request, "template", call->lease->template);
    return api_reply(call, 201, api_describe_connection(call, call->lease));
}

struct results {
    struct call *call;
    json_t *array;
};

static void add_result(void *context, struct lease *lease, struct error *error)
{
    struct results *results = context;
    if (!lease)
        error_advise(error);
    json_array_append_new(
        results->array,
        lease ? json_pack("{so}", "sandbox", api_describe_connection(results->call, lease))
              : json_pack("{s{si so}}", "error", "code", api_status_of(error), "message",
                          http_error_text(results->call->request, error->message)));
}

bool api_fork(struct call *call, struct error *error)
{
    int64_t count = 1, milliseconds = call->tenant.terms.lease_default;
    const char *checkpoint = NULL;
    if (!field_integer(call->body, "count", 1, FORK_LIMIT, &count, error) ||
        !field_text(call->body, "checkpoint", &checkpoint, error) ||
        !field_duration(call->body, "timeout", call->tenant.terms.lease_maximum, &milliseconds,
                        error))
        return false;

    scoped_json json_t *array = json_array();
    struct results results = {call, array};
    const struct litter litter = {count, milliseconds, checkpoint, add_result, &results};
    if (!tenant_fork(&call->tenant, call->lease, &litter, error) && json_array_size(array) == 0)
        return false;
    while (json_array_size(array) < (size_t)count)
        add_result(&results, NULL, error);
    return api_reply(call, 201, json_incref(array));
}
