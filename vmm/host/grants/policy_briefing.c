#include "vmm/host/grants/policy_briefing.h"

#include "vmm/base/document.h"
#include "vmm/host/grants/policy.h"
#include "vmm/host/grants/policy_rows.h"
#include "vmm/host/sandbox/record.h"

json_t *policy_briefing_for_sandbox(const struct sandbox *sandbox, struct error *error)
{
    scoped(shares_clear) struct shares shares = {0};
    scoped_json json_t *rows = json_array();
    if (!shares_plan(sandbox, &shares, error) ||
        !rows_add_sandbox(rows, sandbox, &shares, AUDIENCE_GUEST, error))
        return NULL;
    return take_pointer(&rows);
}

json_t *policy_briefing_for_request(struct runtime *runtime, const struct sandbox_request *request,
                                    struct error *error)
{
    scoped_sandbox struct sandbox model = SANDBOX_CLOSED;
    scoped_resolution struct policy_resolution resolution = {0};
    record_begin(&model, runtime, request);
    if (!policy_for_new(&model, request, NULL, &resolution, error) ||
        !shares_resolve(runtime, &model.specification, error))
        return NULL;
    return policy_briefing_for_sandbox(&model, error);
}
