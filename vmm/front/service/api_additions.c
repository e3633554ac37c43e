/* What E2B's protocol lacks. docs/openapi.json describes it. */
#include "vmm/front/service/api.h"

#include <string.h>

#include "vmm/front/service/core/holdings.h"
#include "vmm/host/grants/policy_report.h"

extern const char openapi_document[];
__asm__(".pushsection .rodata\n"
        "openapi_document: .incbin \"" OPENAPI_PATH "\"\n"
        ".byte 0\n"
        ".popsection");

bool api_document(struct call *call, struct error *error)
{
    (void)error;
    http_reply(call->request, 200, "application/json", openapi_document, strlen(openapi_document));
    return true;
}

/* Whether a member of a report holds the guest's paths, or patterns, and none of the host's. */
static bool is_of_guest(json_t *object, const char *name)
{
    const char *topic = json_string_value(json_object_get(object, "topic"));
    if (text_equal(name, "value"))
        return text_equal(topic, "environment") ||
               (text_equal(topic, "filesystem") && !json_object_get(object, "host"));
    return text_equal(name, "guest") || text_equal(name, "share") || text_equal(name, "paths");
}

static void conceal(const struct concealment *concealment, json_t *value)
{
    if (json_is_string(value)) {
        scoped_free char *text = concealment_apply(concealment, json_string_value(value));
        json_string_set(value, text);
    }
    for (size_t index = 0; index < json_array_size(value); index++)
        conceal(concealment, json_array_get(value, index));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        if (!is_of_guest(value, json_object_iter_key(at)))
            conceal(concealment, json_object_iter_value(at));
    }
}

bool api_policy(struct call *call, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!tenure_open(call->lease, &sandbox, SANDBOX_USE, error))
        return false;
    const struct specification *specification = &sandbox.specification;
    struct concealment *concealment = http_concealment(call->request);
    concealment->all = true;
    if (specification->workspace)
        concealment_add(concealment, specification->workspace, "<workspace>");
    json_t *report = policy_report_sandbox(&sandbox, error);
    if (!report)
        return false;
    conceal(concealment, report);
    const char *given = specification->hides_host_path ? NULL : specification->workspace;
    json_object_set_new(report, "workspace", document_text(given));
    return api_reply(call, 200, report);
}

bool api_pools(struct call *call, struct error *error)
{
    (void)error;
    /* Other paths in a pool's error are mostly a guest's or a registry's. */
    json_t *report = pools_describe(call->service->pools);
    conceal(http_concealment(call->request), report);
    return api_reply(call, 200, report);
}

bool api_usage(struct call *call, struct error *error)
{
    (void)error;
    const struct usage usage = holdings_measure(call->service, call->key);
    return api_reply(call, 200,
                     json_pack("{ss sI sI sI sI sI sI}", "key", call->key, "sandboxes",
                               (json_int_t)usage.sandboxes, "max_sandboxes",
                               (json_int_t)call->terms.most_sandboxes, "storage",
                               (json_int_t)usage.bytes, "max_storage",
                               (json_int_t)call->terms.most_bytes, "kept", (json_int_t)usage.kept,
                               "kept_storage", (json_int_t)usage.kept_bytes));
}
