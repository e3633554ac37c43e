/* What E2B's protocol lacks. docs/openapi.json describes it. */
#include "vmm/service/api.h"

#include <string.h>

#include "vmm/sandbox/policy_report.h"
#include "vmm/service/core/holdings.h"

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

bool api_policy(struct call *call, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!tenure_open(call->lease, &sandbox, SANDBOX_USE, error))
        return false;
    json_t *report = policy_report_sandbox(&sandbox, error);
    if (report && sandbox.specification.hides_host_path)
        json_object_set_new(report, "workspace", json_null());
    return report && api_reply(call, 200, report);
}

bool api_pools(struct call *call, struct error *error)
{
    (void)error;
    return api_reply(call, 200, pools_describe(call->service->pools));
}

bool api_usage(struct call *call, struct error *error)
{
    (void)error;
    scoped_lease_list struct lease_list leases = leases_list(call->service->leases, call->key);
    return api_reply(call, 200,
                     json_pack("{ss sI sI sI sI}", "key", call->key, "sandboxes",
                               (json_int_t)leases.count, "max_sandboxes",
                               (json_int_t)call->terms.most_sandboxes, "storage",
                               (json_int_t)holdings_measure(call->service, call->key),
                               "max_storage", (json_int_t)call->terms.most_bytes));
}
