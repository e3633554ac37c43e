/* The set of pools: making, replacing and describing them. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "vmm/base/clock.h"
#include "vmm/base/document.h"
#include "vmm/host/pool/pool_state.h"

enum {
    RECONCILE_MILLISECONDS = 1000,
    COLLECT_MILLISECONDS = 3600 * 1000,
};

static bool definitions_equal(const struct pool_definition *one, const struct pool_definition *two)
{
    return text_equal(one->shape.image, two->shape.image) && one->shape.cpus == two->shape.cpus &&
           one->shape.memory == two->shape.memory && one->shape.disk == two->shape.disk &&
           text_equal(one->snapshot, two->snapshot) &&
           text_equal(one->policy_path, two->policy_path) && text_equal(one->user, two->user) &&
           text_equal(one->warm_up, two->warm_up) && text_equal(one->on_claim, two->on_claim) &&
           one->warm_up_milliseconds == two->warm_up_milliseconds &&
           one->on_claim_milliseconds == two->on_claim_milliseconds &&
           one->minimum == two->minimum && one->maximum == two->maximum;
}

/* One that has failed is never kept, as whoever reloads may have removed the cause. */
static bool may_keep(const struct pool *pool, const struct pool_definition *definition)
{
    if (!definitions_equal(&pool->definition, definition) || pool->state == POOL_FAILED)
        return false;
    scoped_plan struct plan plan = PLAN_EMPTY;
    uint64_t fingerprint;
    struct error left_to_its_successor;
    return pool->state == POOL_WARMING ||
           (pool_resolve(pool, &plan, &fingerprint, &left_to_its_successor) &&
            fingerprint == pool->source.fingerprint);
}

void pools_reload(struct pools *pools, const struct pool_settings *settings)
{
    lock_for_scope(&pools->mutex);
    pools->limits = settings->limits;
    text_list_clear(&pools->workspace_roots);
    text_list_extend(&pools->workspace_roots, &settings->workspace_roots);
    struct pool **next = allocate(settings->count, sizeof(struct pool *));
    for (size_t index = 0; index < settings->count; index++) {
        const struct pool_definition *definition = &settings->definitions[index];
        struct pool **slot = pools_find_slot(pools, definition->name);
        if (slot && may_keep(*slot, definition)) {
            next[index] = *slot;
            *slot = pools->current[--pools->count];
        } else {
            next[index] = pool_create(pools, definition, slot ? *slot : NULL);
            pool_start_keeper(next[index]);
        }
    }
    for (size_t index = 0; index < pools->count; index++) {
        pool_retire(pools->current[index]);
        pool_let_go(pools->current[index]);
    }
    free(pools->current);
    pools->current = next;
    pools->count = settings->count;
    pools->redefined = true;
    pthread_cond_broadcast(&pools->changed);
}

struct pools *pools_create(struct runtime *runtime, const struct pool_settings *settings)
{
    struct pools *pools = allocate(1, sizeof *pools);
    pools->runtime = runtime;
    pools->node = text_copy(settings->node);
    pthread_mutex_init(&pools->mutex, NULL);
    pthread_cond_init(&pools->changed, NULL);
    /* With more starts at once than processors, all of a burst would end as late as its last. */
    sem_init(&pools->starts, 0, 2 * get_nprocs());
    TAILQ_INIT(&pools->applicants);
    pools_reload(pools, settings);
    return pools;
}

/* The first collection removes the files of the ready sandboxes of a process that was killed. */
static void collect(struct pools *pools)
{
    scoped_collected struct collected collected = {0};
    struct error error;
    pthread_mutex_unlock(&pools->mutex);
    if (!collection_run(pools->runtime, COLLECT_ROUTINE, &collected, &error))
        runtime_notify(pools->runtime, "cannot tidy the state directory: %s", error.message);

    pthread_mutex_lock(&pools->mutex);
}

static void *keep_house(void *context)
{
    struct pools *pools = context;
    lock_for_scope(&pools->mutex);
    for (int64_t next_collection = 0; !pools->draining;) {
        if (clock_milliseconds() >= next_collection) {
            collect(pools);
            next_collection = clock_milliseconds() + COLLECT_MILLISECONDS;
            continue;
        }
        origin_collect(pools);
        int64_t wait = pools->reconciled + RECONCILE_MILLISECONDS - clock_milliseconds();
        if (wait > 0)
            pools_wait(pools, wait);
        else
            admission_reconcile(pools);
    }
    pools_end_thread(pools);
    return NULL;
}

void pools_start(struct pools *pools)
{
    lock_for_scope(&pools->mutex);
    pools->started = true;
    if (!pools_start_thread(pools, keep_house, pools))
        runtime_notify(pools->runtime, "cannot start a thread: %s", strerror(errno));
    for (size_t index = 0; index < pools->count; index++)
        pool_start_keeper(pools->current[index]);
}

bool pools_refresh(struct pools *pools, const char *name, struct error *error)
{
    lock_for_scope(&pools->mutex);
    if (!name) {
        for (size_t index = 0; index < pools->count; index++)
            pool_renew(pools->current[index]);
        return true;
    }
    struct pool *pool = pools_find(pools, name, error);
    if (!pool)
        return false;
    pool_renew(pool);
    pool_let_go(pool);
    return true;
}

void pools_close(struct pools *pools)
{
    lock_for_scope(&pools->mutex);
    pools->closed = true;
    for (size_t index = 0; index < pools->count; index++)
        pool_retire(pools->current[index]);
}

void pools_drain(struct pools *pools)
{
    pools_close(pools);
    lock_for_scope(&pools->mutex);
    pools->draining = true;
    pthread_cond_broadcast(&pools->changed);
}

void pools_destroy(struct pools *pools)
{
    pools_drain(pools);
    pools_reload(pools, &(struct pool_settings){0});
    pthread_mutex_lock(&pools->mutex);
    while (pools->threads > 0)
        pthread_cond_wait(&pools->changed, &pools->mutex);
    pthread_mutex_unlock(&pools->mutex);
    for (size_t index = 0; index < pools->tenant_count; index++) {
        free(pools->tenants[index].name);
        free(pools->tenants[index].pool);
    }
    free(pools->tenants);
    free(pools->node);
    free(pools->current);
    sem_destroy(&pools->starts);
    pthread_cond_destroy(&pools->changed);
    pthread_mutex_destroy(&pools->mutex);
    free(pools);
}

bool pools_has(struct pools *pools, const char *name)
{
    lock_for_scope(&pools->mutex);
    return pools_find_slot(pools, name) != NULL;
}

bool pools_are_warm(struct pools *pools)
{
    lock_for_scope(&pools->mutex);
    for (size_t index = 0; index < pools->count; index++) {
        if (!pools->current[index]->warmed)
            return false;
    }
    return true;
}

static json_t *describe(const struct pool *pool)
{
    static const char *const states[] = {"warming", "ready", "failed"};
    const struct pool_definition *definition = &pool->definition;
    const struct shape *shape = pool->source.shape.image ? &pool->source.shape : &definition->shape;
    const char *failure = pool->failure.message[0] ? pool->failure.message : NULL;
    return json_pack(
        "{ss so so sI sI sI sI sI sI ss so sI sI sI}", "name", definition->name, "snapshot",
        document_text(definition->snapshot), "image", document_text(shape->image), "cpus",
        (json_int_t)shape->cpus, "memory", (json_int_t)shape->memory, "minimum",
        (json_int_t)definition->minimum, "maximum", (json_int_t)definition->maximum, "ready",
        (json_int_t)pool->ready_count, "claimed", (json_int_t)admission_count_claimed(pool),
        "state", states[pool->state], "error", document_text(failure), "claims_ready",
        (json_int_t)pool->counts.ready, "claims_restored", (json_int_t)pool->counts.restored,
        "claims_failed", (json_int_t)pool->counts.failed);
}

json_t *pools_describe(struct pools *pools)
{
    lock_for_scope(&pools->mutex);
    json_t *all = json_array();
    for (size_t index = 0; index < pools->count; index++)
        json_array_append_new(all, describe(pools->current[index]));
    return json_pack("{so sI sI sI sI sI sI sI}", "pools", all, "sandboxes",
                     (json_int_t)pools->tenant_count + pools->held, "sandbox_limit",
                     (json_int_t)pools->limits.sandboxes, "memory",
                     (json_int_t)admission_memory_in_use(pools), "memory_limit",
                     (json_int_t)pools->limits.memory, "queued",
                     (json_int_t)admission_count_queued(pools), "queue_limit",
                     (json_int_t)pools->limits.queue, "refused", (json_int_t)pools->refused);
}
