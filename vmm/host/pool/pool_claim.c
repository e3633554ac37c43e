/* Giving a caller a sandbox of a pool. With a ready one, that takes no word with its guest. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/base/document.h"
#include "vmm/host/commands/script.h"
#include "vmm/host/grants/secrets.h"
#include "vmm/host/launch/amendments.h"
#include "vmm/host/pool/pool_state.h"
#include "vmm/host/sandbox/record.h"
#include "vmm/host/saves/start.h"

/* The text is not repeated, as it may hold a secret. */
static bool check_pairs(const struct text_list *pairs, const char *kind, struct error *error)
{
    for (size_t index = 0; index < pairs->count; index++) {
        const char *pair = pairs->items[index];
        scoped_json json_t *text = json_string(pair);
        if (!text || pair[0] == '=' || !strchr(pair, '='))
            return refusal(error, EINVAL, "%s needs a name and a value, in UTF-8", kind);
    }
    return true;
}

/* A claim under way. */
struct errand {
    const struct pool_claim *claim;
    char *workspace; /* canonical, or NULL */
    struct pool *pool;
    struct text_list labels;
};

static void errand_clear(struct errand *errand)
{
    free(errand->workspace);
    text_list_clear(&errand->labels);
}

/* A client learns no path of the host's that it did not give. */
static bool is_as_given(const struct errand *errand)
{
    const char *given = errand->claim->workspace;
    if (!given || !text_starts_with(given, errand->workspace))
        return false;
    const char *rest = given + strlen(errand->workspace);
    return rest[strspn(rest, "/")] == '\0';
}

static struct sandbox_request make_request(const struct errand *errand)
{
    const struct pool_claim *claim = errand->claim;
    struct sandbox_request request = pool_request(errand->pool, errand->workspace);
    text_list_extend(&request.environment, &claim->environment);
    text_list_extend(&request.labels, &errand->labels);
    request.narrowing = claim->narrowing;
    request.hides_host_path = !is_as_given(errand);
    return request;
}

/* What a sandbox was started with has to be what today's policy grants. Code: ESTALE. */
static bool check_policy_unchanged(struct pool *pool, struct error *error)
{
    scoped_plan struct plan plan = PLAN_EMPTY;
    uint64_t fingerprint;
    if (!pool_resolve(pool, &plan, &fingerprint, error))
        return false;
    if (fingerprint == pool->source.fingerprint)
        return true;
    lock_for_scope(&pool->pools->mutex);
    pool_renew(pool);
    error->code = ESTALE;
    return false;
}

/* Variables and labels are kept on the host, and the first travel with each command. */
static bool take_over_ready(struct sandbox *sandbox, const struct plan *plan,
                            const struct narrowing *narrowing, struct error *error)
{
    specification_clear(&sandbox->specification);
    specification_copy(&sandbox->specification, &plan->model.specification);
    sandbox->created = time(NULL);
    /* A flush would take longer than all the rest, and no running guest outlives a power cut. */
    return secrets_check(&sandbox->specification, error) &&
           record_write(sandbox, DURABILITY_PROCESS, error) &&
           (!narrowing || amendments_narrow(sandbox, narrowing, error));
}

static bool restore(struct pool *pool, struct plan *plan, const struct sandbox_request *request,
                    struct sandbox *sandbox, struct error *error)
{
    struct pools *pools = pool->pools;
    /* A set-up may take minutes, and must hold up nobody else. */
    if (!origin_check_plan(pool, plan, error) ||
        !plan_prepare(plan, request, plan->model.specification.project != NULL, error))
        return false;
    TEMP_FAILURE_RETRY(sem_wait(&pools->starts));
    bool started = pool_start(pool, plan, sandbox, error);
    sem_post(&pools->starts);
    return started && pool_catch_up(pool, plan, sandbox, error);
}

static bool run_on_claim(const struct pool *pool, struct sandbox *sandbox, struct error *error)
{
    const struct script script = {.text = pool->definition.on_claim,
                                  .milliseconds = pool->definition.on_claim_milliseconds,
                                  .timeout_key = "on_claim_timeout"};
    return !script.text || script_run(sandbox, &script, error) ||
           failure_within(error, "on_claim failed");
}

/* `sandbox` is a ready one, or closed. */
static bool deliver(const struct errand *errand, struct sandbox *sandbox, struct error *error)
{
    struct pool *pool = errand->pool;
    scoped_request struct sandbox_request request = make_request(errand);
    scoped_plan struct plan plan = PLAN_EMPTY;
    if (!plan_resolve(&plan, pool->pools->runtime, &request, error))
        return false;
    /* Resolving the path again would follow a link that a guest had put there meanwhile. */
    if (errand->workspace && !text_equal(plan.model.specification.project, errand->workspace))
        return failure(error, "the workspace %s moved; try again", errand->workspace);
    return (sandbox->name ? take_over_ready(sandbox, &plan, request.narrowing, error)
                          : restore(pool, &plan, &request, sandbox, error)) &&
           run_on_claim(pool, sandbox, error) && start_publish(sandbox, error);
}

/* Leaves a reference to the pool in the errand, and a place held. */
static bool admit(struct pools *pools, struct errand *errand, struct sandbox *sandbox,
                  struct error *error)
{
    lock_for_scope(&pools->mutex);
    struct pool *pool = pools_find(pools, errand->claim->pool, error);
    struct applicant applicant = {.pool = pool,
                                  .count = 1,
                                  .ready = errand->workspace ? NULL : sandbox,
                                  .impatient = errand->claim->impatient,
                                  .has_gone = errand->claim->has_gone,
                                  .context = errand->claim->context};
    if (!pool)
        return false;
    if (!admission_apply(pools, &applicant, error)) {
        pool_let_go(pool);
        return false;
    }
    pool->last_taken = clock_milliseconds();
    pool->first_taken = pool->first_taken ?: pool->last_taken;
    errand->pool = pool;
    return true;
}

/* If the code of an error is ESTALE, the pool was replaced, and its successor may be asked. */
static bool attempt(struct pools *pools, struct errand *errand, struct sandbox *sandbox,
                    struct error *error)
{
    if (!admit(pools, errand, sandbox, error))
        return false;
    struct pool *pool = errand->pool;
    bool was_ready = sandbox->name != NULL;
    bool current = check_policy_unchanged(pool, error);
    bool replaced = !current && error->code == ESTALE;
    bool delivered = current && deliver(errand, sandbox, error);
    if (!delivered) {
        start_abandon(sandbox);
        error->code = replaced ? ESTALE : 0;
    }
    lock_for_scope(&pools->mutex);
    if (delivered)
        admission_add_tenant(pools, sandbox);
    pool->counts.ready += delivered && was_ready;
    pool->counts.restored += delivered && !was_ready;
    pool->counts.failed += !delivered && !replaced;
    admission_give_back(pool);
    pool_let_go(pool);
    return delivered;
}

bool pools_claim(struct pools *pools, const struct pool_claim *claim, struct sandbox *sandbox,
                 struct error *error)
{
    enum {
        ATTEMPTS = 8
    };
    scoped(errand_clear) struct errand errand = {.claim = claim};
    if (!check_pairs(&claim->environment, "a variable", error) ||
        !check_pairs(&claim->labels, "a label", error))
        return false;
    if (claim->workspace) {
        errand.workspace = pools_resolve_workspace(pools, claim->workspace, error);
        if (!errand.workspace)
            return false;
    }
    /* Last, so that it wins over a client's label of the same name. */
    text_list_extend(&errand.labels, &claim->labels);
    text_list_take(&errand.labels, text_format(POOL_LABEL "=%s", claim->pool));
    for (int count = 0; count < ATTEMPTS; count++) {
        if (attempt(pools, &errand, sandbox, error))
            return true;
        if (error->code != ESTALE)
            return false;
    }
    return refusal(error, EBUSY, "the pool %s keeps changing; try again later", claim->pool);
}
