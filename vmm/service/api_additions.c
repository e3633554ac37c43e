/* What E2B's protocol lacks. docs/openapi.json describes it. */
#include "vmm/service/api.h"

#include <string.h>
#include <sys/param.h>

#include "vmm/review/patch.h"
#include "vmm/review/review.h"
#include "vmm/sandbox/branch.h"
#include "vmm/sandbox/policy_report.h"
#include "vmm/service/core/holdings.h"
#include "vmm/service/fields.h"

/* Of the files in one diff with patches, all of which the reply holds in memory. */
#define DIFF_LIMIT (64 * MEBIBYTE)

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

/* The roots may have changed since the sandbox was made. */
static bool check_reviewable(struct call *call, struct lease *lease, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    lease_touch(lease);
    if (!tenure_open(lease, &sandbox, SANDBOX_PEEK, error))
        return false;
    if (!sandbox.specification.workspace)
        return refusal(error, EAGAIN,
                       "%s has no workspace; name one in the metadata cordon.workspace when "
                       "creating a sandbox",
                       lease->name);
    scoped_free char *workspace =
        pools_resolve_workspace(call->service->pools, sandbox.specification.workspace, error);
    return workspace && branch_check(&sandbox, error);
}

static bool check_size(const struct comparison *comparison, struct error *error)
{
    uint64_t size = 0;
    for (size_t index = 0; index < comparison->count && size <= DIFF_LIMIT; index++) {
        const struct change *change = &comparison->changes[index];
        if (change->selected)
            size +=
                MIN(change->before.size, DIFF_LIMIT + 1) + MIN(change->after.size, DIFF_LIMIT + 1);
    }
    return size <= DIFF_LIMIT ||
           refusal(error, EAGAIN,
                   "the changed files are larger than the limit of %s; ask with stat=true, or use "
                   "`cordon diff`",
                   units_format_size(DIFF_LIMIT).text);
}

static bool reply_review(struct call *call, const struct review *review, bool with_patches,
                         struct error *error)
{
    json_t *description = review_describe(review, with_patches, error);
    return description && api_reply(call, 200, description);
}

static bool query_flag(const struct call *call, const char *name, bool *flag, struct error *error)
{
    const char *value = http_query(call->request, name) ?: "false";
    *flag = text_equal(value, "true");
    return *flag || text_equal(value, "false") ||
           refusal(error, EINVAL, "%s must be true or false", name);
}

bool api_diff(struct call *call, struct error *error)
{
    struct runtime *runtime = call->service->runtime;
    struct review_request request = {.name = call->lease->name};
    const char *against = http_query(call->request, "against");
    scoped_lease struct lease *other = against ? api_find_lease(call, against, error) : NULL;
    bool summary;
    if ((against && !(other && check_reviewable(call, other, error))) ||
        !query_flag(call, "stat", &summary, error) ||
        !query_flag(call, "ignored", &request.ignored, error) ||
        !check_reviewable(call, call->lease, error))
        return false;
    scoped_review struct review review = {0};
    return (other ? review_compare(&review, runtime, &request, other->name, error)
                  : review_show(&review, runtime, &request, error)) &&
           (summary || check_size(&review.comparison, error)) &&
           patch_measure(&review.comparison, error) && reply_review(call, &review, !summary, error);
}

bool api_apply(struct call *call, struct error *error)
{
    struct review_request request = {.name = call->lease->name};
    scoped_text_list struct text_list paths = {0};
    if (!field_text_list(call->body, "paths", &paths, error) ||
        !field_flag(call->body, "force", &request.force, error) ||
        !field_flag(call->body, "ignored", &request.ignored, error) ||
        !check_reviewable(call, call->lease, error))
        return false;
    request.paths = paths;
    scoped_review struct review review = {0};
    return review_apply(&review, call->service->runtime, &request, error) &&
           reply_review(call, &review, false, error);
}

bool api_policy(struct call *call, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    if (!tenure_open(call->lease, &sandbox, SANDBOX_USE, error))
        return false;
    json_t *report = policy_report_sandbox(&sandbox, error);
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
