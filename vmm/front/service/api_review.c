/* The routes that review a branch: diff, apply, sync and undo. docs/openapi.json describes them. */
#include "vmm/front/service/api.h"

#include <string.h>
#include <sys/param.h>

#include "vmm/front/service/core/adoption.h"
#include "vmm/front/service/core/holdings.h"
#include "vmm/front/service/core/log.h"
#include "vmm/front/service/fields.h"
#include "vmm/host/branch/branch.h"
#include "vmm/host/grants/shares.h"
#include "vmm/host/review/files/patch.h"
#include "vmm/host/review/review.h"
#include "vmm/host/sandbox/undo_steps.h"
#include "vmm/host/store/node.h"

/* Of the files in one diff with patches, all of which the reply holds in memory. */
#define DIFF_LIMIT (64 * MEBIBYTE)

/* A review_request, and what it borrows. */
struct order {
    struct review_request request;
    char *workspace;
    json_t *hunks;       /* the body's: for each path, an array of indexes */
    json_t *hunk_counts; /* for each of those paths that has been asked about */
};

static void order_clear(struct order *order)
{
    text_list_clear(&order->request.paths);
    free_pointer(&order->workspace);
    json_decref(order->hunk_counts);
}

#define scoped_order scoped(order_clear)

/* `path`, unless it is NULL, is where the client says that the project is now. */
static bool take_workspace(struct call *call, struct order *order, const char *path,
                           struct error *error)
{
    if (!path)
        return true;
    order->workspace = pools_resolve_workspace(call->service->pools, path, error);
    order->request.workspace = order->workspace;
    order->request.is_resolved = true;
    order->request.is_secret = !text_equal(order->workspace, path);
    if (order->workspace)
        concealment_add(http_concealment(call->request), order->workspace, "<workspace>");
    return order->workspace != NULL;
}

/* The roots may have changed since the sandbox was made. A diff does not need its project. */
static bool check_reviewable(struct call *call, struct lease *lease, const struct order *order,
                             bool needs_project, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    const struct specification *specification = &sandbox.specification;
    lease_touch(lease);
    if (!tenure_open_work(lease, &sandbox, SANDBOX_PEEK, error))
        return false;
    if (!specification->workspace)
        return refusal(error, EAGAIN,
                       "%s has no workspace; name one in the metadata cordon.workspace when "
                       "creating a sandbox",
                       lease->name);

    /* The host's git may speak of any path, such as that of a worktree's repository. */
    struct concealment *concealment = http_concealment(call->request);
    concealment_add(concealment, specification->workspace, "<workspace>");
    concealment->all = true;
    if (!branch_check(&sandbox, error))
        return false;
    if (order->workspace)
        return true;
    if (!shares_has_workspace(specification))
        return !needs_project ||
               refusal(error, EAGAIN,
                       "the project of %s is no longer where it was; give its new place as "
                       "`workspace`",
                       lease->name);
    scoped_free char *admitted =
        pools_resolve_workspace(call->service->pools, specification->workspace, error);
    return admitted != NULL;
}

/* What the host's files refuse is not to read as a missing sandbox, or as a fault of the key's. */
static bool fail_review(struct call *call, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    struct error gone;
    int code = error->code;
    if (code == EACCES || code == EPERM || code == EROFS || code == EFBIG ||
        (code == ENOENT && tenure_open_work(call->lease, &sandbox, SANDBOX_PEEK, &gone)))
        error->code = EAGAIN;
    return false;
}

/* Takes the reference to `result`, which is NULL after a failure. */
static bool reply(struct call *call, json_t *result, struct error *error)
{
    return result ? api_reply(call, 200, result) : fail_review(call, error);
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
                   "the changed files are larger than the limit of %s; ask with stat=true, or for "
                   "fewer paths",
                   units_format_size(DIFF_LIMIT).text);
}

static bool query_flag(const struct call *call, const char *name, bool *flag, struct error *error)
{
    const char *value = http_query(call->request, name) ?: "false";
    *flag = text_equal(value, "true");
    return *flag || text_equal(value, "false") ||
           refusal(error, EINVAL, "%s must be true or false", name);
}

static void add_path(void *paths, const char *name, const char *value)
{
    if (text_equal(name, "path"))
        text_list_add(paths, value);
}

bool api_diff(struct call *call, struct error *error)
{
    struct runtime *runtime = call->service->runtime;
    scoped_order struct order order = {
        .request = {.name = call->lease->name, .only_if_moved = true}};
    const char *against = http_query(call->request, "against");
    scoped_lease struct lease *other = against ? api_find_work(call, against, error) : NULL;
    bool summary;
    http_visit_query(call->request, add_path, &order.request.paths);
    if ((against && !other) || !query_flag(call, "stat", &summary, error) ||
        !query_flag(call, "ignored", &order.request.ignored, error) ||
        !query_flag(call, "doubtful", &order.request.doubtful, error) ||
        !take_workspace(call, &order, http_query(call->request, "workspace"), error) ||
        (other && !check_reviewable(call, other, &order, false, error)) ||
        !check_reviewable(call, call->lease, &order, false, error))
        return false;
    scoped_review struct review review = {0};
    bool made = (other ? review_compare(&review, runtime, &order.request, other->name, error)
                       : review_show(&review, runtime, &order.request, error)) &&
                (summary || check_size(&review.comparison, error)) &&
                patch_measure(&review.comparison, error);
    return reply(call, made ? review_describe(&review, !summary, error) : NULL, error);
}

static bool choose_hunk(void *context, const struct hunk_question *question)
{
    struct order *order = context;
    json_t *indexes = json_object_get(order->hunks, question->change->path);
    if (!indexes)
        return true;
    json_object_set_new(order->hunk_counts, question->change->path,
                        json_integer((json_int_t)question->count));
    for (size_t at = 0; at < json_array_size(indexes); at++) {
        if (json_integer_value(json_array_get(indexes, at)) == (json_int_t)question->index)
            return true;
    }
    return false;
}

static bool check_hunks(void *context, struct error *error)
{
    const struct order *order = context;
    for (void *at = json_object_iter(order->hunks); at;
         at = json_object_iter_next(order->hunks, at)) {
        const char *path = json_object_iter_key(at);
        json_t *indexes = json_object_iter_value(at);
        json_int_t count = json_integer_value(json_object_get(order->hunk_counts, path));
        if (count == 0)
            return refusal(error, EINVAL,
                           "hunks names %.200s, which is no file of the diff; give each path "
                           "exactly as that does",
                           path);
        for (size_t index = 0; index < json_array_size(indexes); index++) {
            if (json_integer_value(json_array_get(indexes, index)) >= count)
                return refusal(error, EINVAL, "the hunks of %.200s are numbered from 0 to %lld",
                               path, (long long)count - 1);
        }
    }
    return true;
}

static bool is_list_of_indexes(json_t *value)
{
    for (size_t index = 0; index < json_array_size(value); index++) {
        json_t *item = json_array_get(value, index);
        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return false;
    }
    return json_is_array(value);
}

/* Their files are asked for as those in `paths` are, so that nothing comes along unnamed. */
static bool take_hunks(struct call *call, struct order *order, struct error *error)
{
    if (!field_object(call->body, "hunks", &order->hunks, error))
        return false;
    if (!order->hunks)
        return true;
    if (json_object_size(order->hunks) == 0)
        return refusal(error, EINVAL, "hunks is empty; leave it out to apply whole files");
    for (void *at = json_object_iter(order->hunks); at;
         at = json_object_iter_next(order->hunks, at)) {
        if (!is_list_of_indexes(json_object_iter_value(at)))
            return refusal(error, EINVAL, "hunks must give each path an array of numbers from 0");
        text_list_add(&order->request.paths, json_object_iter_key(at));
    }
    order->hunk_counts = json_object();
    order->request.choose = choose_hunk;
    order->request.check_choice = check_hunks;
    order->request.context = order;
    return true;
}

static bool check_agreement(const struct review_request *request, const char *git_branch,
                            struct error *error)
{
    if (request->force && request->conflict_markers)
        return refusal(error, EINVAL,
                       "force and conflict_markers contradict each other; leave one out");
    return !git_branch ||
           !(request->paths.count > 0 || request->ignored || request->conflict_markers) ||
           refusal(error, EINVAL,
                   "git_branch takes commits, not files; leave out paths, hunks, conflict_markers "
                   "and ignored");
}

bool api_apply(struct call *call, struct error *error)
{
    struct runtime *runtime = call->service->runtime;
    scoped_order struct order order = {.request.name = call->lease->name};
    struct review_request *request = &order.request;
    const char *workspace = NULL, *git_branch = NULL;
    if (!field_text_list(call->body, "paths", &request->paths, error) ||
        !field_flag(call->body, "force", &request->force, error) ||
        !field_flag(call->body, "conflict_markers", &request->conflict_markers, error) ||
        !field_flag(call->body, "ignored", &request->ignored, error) ||
        !field_flag(call->body, "doubtful", &request->doubtful, error) ||
        !field_text(call->body, "git_branch", &git_branch, error) ||
        !field_text(call->body, "workspace", &workspace, error) ||
        !take_hunks(call, &order, error) || !check_agreement(request, git_branch, error) ||
        !take_workspace(call, &order, workspace, error) ||
        !check_reviewable(call, call->lease, &order, true, error))
        return false;
    if (git_branch)
        return reply(call, review_apply_commits(runtime, request, git_branch, error), error);

    scoped_review struct review review = {0};
    json_t *result = review_apply(&review, runtime, request, error)
                         ? review_describe(&review, false, error)
                         : NULL;
    if (result)
        json_object_set_new(result, "unshown", json_integer((json_int_t)review.unshown));
    return reply(call, result, error);
}

/* A sync would resume it too, but without asking the pools for room. */
static bool wake(struct lease *lease, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    return lease_open_running(lease, &sandbox, error);
}

bool api_sync(struct call *call, struct error *error)
{
    scoped_order struct order order = {.request.name = call->lease->name};
    const char *workspace = NULL;
    return field_text(call->body, "workspace", &workspace, error) &&
           take_workspace(call, &order, workspace, error) &&
           check_reviewable(call, call->lease, &order, true, error) && wake(call->lease, error) &&
           reply(call, review_sync(call->service->runtime, &order.request, error), error);
}

/* An undo that has been admitted. */
struct reversal {
    struct call *call;
    enum undo_kind kind;
    int64_t deadline; /* the lease's, just before */
};

static bool admit_undo(void *context, const struct undo_step *step, struct error *error)
{
    struct reversal *reversal = context;
    struct call *call = reversal->call;
    struct service *service = call->service;
    bool writes_host = step->kind == UNDO_APPLY || step->kind == UNDO_COMMITS;
    reversal->kind = step->kind;
    if (step->workspace)
        concealment_add(http_concealment(call->request), step->workspace, "<workspace>");
    if (step->kind != UNDO_ROLLBACK &&
        !check_reviewable(call, call->lease, &(struct order){0}, writes_host, error))
        return false;
    /* The sandbox may have been given another project since, and this one is written all the same.
     */
    if (writes_host && step->workspace && files_exist(step->workspace)) {
        scoped_free char *admitted =
            pools_resolve_workspace(service->pools, step->workspace, error);
        if (!admitted)
            return false;
    }
    /* These two may have to keep work aside. */
    if ((step->kind == UNDO_APPLY || step->kind == UNDO_SYNC) &&
        !holdings_check(service, call->key, call->terms.most_bytes, error))
        return false;
    if (writes_host)
        return true;
    if (lease_has_run_out(call->lease))
        return refusal(error, EAGAIN, "its lease has ended, so only an apply can be undone");
    if (!wake(call->lease, error))
        return false;
    reversal->deadline = lease_standing(call->lease).deadline;
    return true;
}

/* The machine from before the rollback may have been paused, and then would never expire. */
static void run_on(const struct reversal *reversal)
{
    struct lease *lease = reversal->call->lease;
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    struct error error;
    if (!tenure_open(lease, &sandbox, SANDBOX_CHANGE, &error) ||
        !tenure_resume(lease, &sandbox, reversal->deadline, &error))
        log_notice(error.message);
}

bool api_undo(struct call *call, struct error *error)
{
    scoped_free char *name_for_aside = node_invent_name(call->service->node);
    struct reversal reversal = {.call = call};
    const struct undo_request request = {.identifier = call->lease->identifier,
                                         .only_untyped = true,
                                         .name_for_aside = name_for_aside,
                                         .admit = admit_undo,
                                         .context = &reversal};
    http_concealment(call->request)->all = true;
    lease_touch(call->lease);
    scoped_json json_t *result = review_undo(call->service->runtime, &request, error);
    if (result)
        log_notice(json_string_value(json_object_get(result, "summary")));
    if (reversal.kind == UNDO_ROLLBACK && result)
        run_on(&reversal);

    /* An undo of an apply can fail after it has published that. */
    struct error none;
    bool has_aside = adoption_take_aside(call->lease, name_for_aside, &none);
    if (!has_aside && none.code != ENOENT)
        log_notice(none.message);
    return reply(call,
                 result ? json_pack("{sO sO ss?}", "command", json_object_get(result, "command"),
                                    "left_alone", json_object_get(result, "left_alone"), "kept",
                                    has_aside ? name_for_aside : NULL)
                        : NULL,
                 error);
}
