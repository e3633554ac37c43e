/* Warming a pool up, and keeping it filled. */
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sysinfo.h>
#include <time.h>

#include "vmm/base/checksum.h"
#include "vmm/base/clock.h"
#include "vmm/base/document.h"
#include "vmm/base/io.h"
#include "vmm/host/commands/script.h"
#include "vmm/host/launch/template.h"
#include "vmm/host/policy/flags.h"
#include "vmm/host/pool/pool_state.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/host/saves/start.h"
#include "vmm/host/store/node.h"

enum {
    TICK_MILLISECONDS = 1000,
    FIRST_RETRY_MILLISECONDS = 1000,
    LAST_RETRY_MILLISECONDS = 5 * 60 * 1000,
    REHEARSAL_MILLISECONDS = 60 * 1000,
};

struct sandbox_request pool_request(const struct pool *pool, const char *workspace)
{
    const struct pool_definition *definition = &pool->definition;
    struct sandbox_request request = {.policy_path = definition->policy_path,
                                      .workspace = workspace,
                                      .user = definition->user ?: pool->origin.user};
    /* The template has its shape, whatever the workspace's own policy would choose. */
    flags_add_shape(flags_of(&request), POLICY_FLAGS,
                    workspace              ? &pool->source.shape
                    : definition->snapshot ? &pool->origin.shape
                                           : &definition->shape);
    if (!workspace)
        flags_add_mode(request.flags, POLICY_FLAGS, WORKSPACE_NONE);
    return request;
}

bool pool_resolve(const struct pool *pool, struct plan *plan, uint64_t *fingerprint,
                  struct error *error)
{
    scoped_request struct sandbox_request request = pool_request(pool, NULL);
    if (!plan_resolve(plan, pool->pools->runtime, &request, error))
        return false;
    scoped_json json_t *object = json_object();
    specification_encode(&plan->model.specification, object);
    scoped_free char *text = json_dumps(object, JSON_COMPACT);
    *fingerprint = checksum_bytes(text, strlen(text), 0);
    return true;
}

static bool run_warm_up(const struct pool *pool, struct sandbox *sandbox, struct error *error)
{
    const struct script script = {.text = pool->definition.warm_up,
                                  .milliseconds = pool->definition.warm_up_milliseconds,
                                  .timeout_key = "warm_up_timeout"};
    return script_run(sandbox, &script, error) || failure_within(error, "warm_up failed");
}

/* A workspace's set-up has disks of its own, on which the pool's template cannot stand. */
static bool fits_template(const struct pool *pool, const struct plan *plan)
{
    return pool->source.template.path && !(plan->setup.path && plan->model.specification.project);
}

bool pool_start(const struct pool *pool, const struct plan *plan, struct sandbox *sandbox,
                struct error *error)
{
    scoped_free char *name = node_invent_name(pool->pools->node);
    return fits_template(pool, plan)
               ? start_clone(sandbox, &plan->model, name, &pool->source.template, error)
               : start_fresh(sandbox, &plan->model, name, &plan->setup, error);
}

bool pool_catch_up(const struct pool *pool, const struct plan *plan, struct sandbox *sandbox,
                   struct error *error)
{
    return !pool->definition.warm_up || fits_template(pool, plan) ||
           run_warm_up(pool, sandbox, error);
}

/* Even with nothing to run, this boots the shape's template and shows that the pool can work. */
static bool make_source(struct pool *pool, struct pool_source *source, struct error *error)
{
    scoped_plan struct plan plan = PLAN_EMPTY;
    scoped_unpublished struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_free char *name = text_format("%.50s.warm-up", pool->definition.name);
    struct entry *template = &source->template;
    if (pool->definition.snapshot && !origin_fetch(pool, template, error))
        return false;
    scoped_request struct sandbox_request request = pool_request(pool, NULL);
    request.transient = true;
    request.pull_image = !template->path;
    if (!pool_resolve(pool, &plan, &source->fingerprint, error) ||
        !origin_check_plan(pool, &plan, error) || !plan_prepare(&plan, &request, true, error) ||
        !(template->path ? start_clone(&sandbox, &plan.model, name, template, error)
                         : start_fresh(&sandbox, &plan.model, name, &plan.setup, error)))
        return false;
    if (pool->definition.warm_up) {
        entry_release(template);
        bool saved =
            (pool_expose_lifeline(pool, sandbox.lifeline) || failure(error, "it was retired")) &&
            run_warm_up(pool, &sandbox, error);
        pool_expose_lifeline(pool, -1);
        /* A sandbox takes it that the save which it starts from is on the device. */
        if (!saved || !template_save(&sandbox, template, error) || !entry_sync(template, error))
            return false;
    }
    source->shape = plan.model.specification.shape;
    source->shape.image = text_copy(source->shape.image);
    return true;
}

/*
 * A restored guest faults in every page on first use, which makes its first command several times
 * slower than the next. So one is run while nobody waits, in the way that clients run theirs.
 * It takes two: Linux hands out new pages again before it reuses those that the first one freed.
 */
static bool rehearse(struct sandbox *sandbox, struct error *error)
{
    static const char line[] = "test ! -x /bin/bash || exec /bin/bash -l -c /bin/true";
    const struct guest_command command = {.arguments = TEXT_LIST("/bin/sh", "-c", line),
                                          .user = sandbox->specification.user,
                                          .timeout_milliseconds = REHEARSAL_MILLISECONDS};
    /* On a new connection, as that too has pages to fault in. */
    close_fd(&sandbox->guest_stream);
    scoped_fd int stream = sandbox_connect(sandbox, error);
    struct guest_result result;
    return stream >= 0 && guest_run_quietly(stream, &command, &result, error);
}

/* Leaves `sandbox` closed if the policy is no longer that of the warm-up. */
static bool make_ready(const struct pool *pool, struct sandbox *sandbox, struct error *error)
{
    scoped_plan struct plan plan = PLAN_EMPTY;
    scoped_request struct sandbox_request request = pool_request(pool, NULL);
    uint64_t fingerprint;
    if (!pool_resolve(pool, &plan, &fingerprint, error))
        return false;
    if (fingerprint != pool->source.fingerprint ||
        (plan_prepare(&plan, &request, false, error) && pool_start(pool, &plan, sandbox, error) &&
         rehearse(sandbox, error) && rehearse(sandbox, error)))
        return true;
    start_abandon(sandbox);
    return false;
}

/* From here on the mutex is held, except where it is seen to be let go. */

static bool warm_up(struct pool *pool, struct error *error)
{
    struct pool_source source = {.template = ENTRY_EMPTY};
    pthread_mutex_unlock(&pool->pools->mutex);
    bool made = make_source(pool, &source, error);
    if (!made)
        entry_release(&source.template);
    pthread_mutex_lock(&pool->pools->mutex);
    pool->source = source;
    pool->state = made ? POOL_READY : POOL_FAILED;
    pthread_cond_broadcast(&pool->pools->changed);
    return made;
}

/* On a place that is held. */
static bool refill(struct pool *pool, struct error *error)
{
    struct pools *pools = pool->pools;
    struct sandbox sandbox = SANDBOX_CLOSED;
    pools->unsettled++;
    pthread_mutex_unlock(&pools->mutex);
    bool made = make_ready(pool, &sandbox, error);
    pthread_mutex_lock(&pools->mutex);
    pools->unsettled--;
    if (sandbox.name)
        *array_append(pool->ready, pool->ready_count) = sandbox;
    else
        admission_give_back(pool);
    pthread_cond_broadcast(&pools->changed);
    if (made && !sandbox.name)
        pool_renew(pool);
    return made;
}

/* A lifetime is counted from the start, and a client should get most of it. */
static bool is_stale(const struct sandbox *sandbox)
{
    return io_wait(sandbox->lifeline, POLLIN, 0) ||
           (sandbox->deadline &&
            time(NULL) - sandbox->created > (sandbox->deadline - sandbox->created) / 10 + 1);
}

static bool discard_one_stale(struct pool *pool)
{
    for (size_t index = 0; index < pool->ready_count; index++) {
        if (is_stale(&pool->ready[index])) {
            admission_discard(pool, index);
            return true;
        }
    }
    return false;
}

/*
 * A refill waits for a lull, so as not to take the processor from the first commands of those who
 * have just claimed. Under steady claims it waits for four times as long, and then goes ahead.
 * With one processor, as on the emulated host, there is no other for it to run on meanwhile.
 */
static int64_t until_lull(struct pool *pool)
{
    bool alone = pool->pools->runtime->accelerator == ACCELERATOR_EMULATED || get_nprocs() == 1;
    int64_t lull = alone ? 2000 : 50;
    return MIN(pool->last_taken + lull, pool->first_taken + 4 * lull) - clock_milliseconds();
}

/* Does one thing, or waits for something to do. */
static bool keep(struct pool *pool, struct error *error)
{
    struct pools *pools = pool->pools;
    if (discard_one_stale(pool))
        return true;
    bool wanted = pool->ready_count < pool->definition.minimum;
    int64_t wait = wanted ? until_lull(pool) : TICK_MILLISECONDS;
    if (wait <= 0 && admission_hold_spare(pool))
        return refill(pool, error);
    if (!wanted || wait <= 0)
        pool->first_taken = 0;
    pool->warmed |= !wanted || wait <= 0;
    pools_wait(pools, wait > 0 ? wait : TICK_MILLISECONDS);
    return true;
}

static void report_and_rest(struct pool *pool, const struct error *error, int64_t milliseconds)
{
    struct pools *pools = pool->pools;
    int64_t end = clock_milliseconds() + milliseconds;
    pool->failure = *error;
    pthread_cond_broadcast(&pools->changed);
    pthread_mutex_unlock(&pools->mutex);
    runtime_notify(pools->runtime, "the pool %s: %s", pool->definition.name, error->message);
    pthread_mutex_lock(&pools->mutex);
    while (!pool->retired && clock_milliseconds() < end)
        pools_wait(pools, end - clock_milliseconds());
}

static void *keeper_run(void *context)
{
    struct pool *pool = context;
    struct pools *pools = pool->pools;
    lock_for_scope(&pools->mutex);
    for (int64_t rest = FIRST_RETRY_MILLISECONDS; !pool->retired;) {
        struct error error;
        if (pool->state == POOL_READY ? keep(pool, &error) : warm_up(pool, &error)) {
            pool->failure.message[0] = '\0';
            rest = FIRST_RETRY_MILLISECONDS;
        } else if (!pool->retired) {
            report_and_rest(pool, &error, rest);
            rest = MIN(2 * rest, LAST_RETRY_MILLISECONDS);
        }
    }
    while (pool->ready_count > 0)
        admission_discard(pool, 0);
    pool_let_go(pool);
    pools_end_thread(pools);
    return NULL;
}

void pool_start_keeper(struct pool *pool)
{
    if (!pool->pools->started || pool->pools->closed)
        return;
    if (pools_start_thread(pool->pools, keeper_run, pool)) {
        pool->references++;
    } else {
        error_set_errno(&pool->failure, "cannot start a thread");
        pool->state = POOL_FAILED;
    }
}

void pool_renew(struct pool *pool)
{
    struct pool **slot = pools_find_slot(pool->pools, pool->definition.name);
    if (pool->retired || !slot)
        return;
    *slot = pool_create(pool->pools, &pool->definition, pool);
    pool_start_keeper(*slot);
    pool_retire(pool);
    pool_let_go(pool);
}
