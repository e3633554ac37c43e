/*
 * Who may start a sandbox. Callers are served in their order of arrival, except that one who waits
 * for a pool of its own holds up nobody else. Ready sandboxes make way for any caller.
 */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "vmm/base/clock.h"
#include "vmm/base/io.h"
#include "vmm/base/units.h"
#include "vmm/host/pool/pool_state.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/host/saves/start.h"

enum {
    POLL_MILLISECONDS = 100
};

uint32_t admission_count_claimed(const struct pool *pool)
{
    uint32_t count = 0;
    for (size_t index = 0; index < pool->pools->tenant_count; index++)
        count += text_equal(pool->pools->tenants[index].pool, pool->definition.name);
    return count;
}

uint64_t admission_memory_in_use(const struct pools *pools)
{
    uint64_t memory = pools->held_memory;
    for (size_t index = 0; index < pools->tenant_count; index++)
        memory += pools->tenants[index].memory;
    return memory;
}

/* With NULL, all of them. */
static uint32_t count_before(const struct pools *pools, const struct applicant *applicant)
{
    uint32_t count = 0;
    for (const struct applicant *earlier = TAILQ_FIRST(&pools->applicants);
         earlier && earlier != applicant; earlier = TAILQ_NEXT(earlier, queue))
        count++;
    return count;
}

uint32_t admission_count_queued(const struct pools *pools)
{
    return count_before(pools, NULL);
}

static void drop_tenant(struct pools *pools, size_t index)
{
    free(pools->tenants[index].name);
    free(pools->tenants[index].pool);
    pools->tenants[index] = pools->tenants[--pools->tenant_count];
    pthread_cond_broadcast(&pools->changed);
}

static void drop_tenant_named(struct pools *pools, const char *name)
{
    for (size_t index = pools->tenant_count; index-- > 0;) {
        if (text_equal(pools->tenants[index].name, name))
            drop_tenant(pools, index);
    }
}

void admission_add_tenant(struct pools *pools, const struct sandbox *sandbox)
{
    const char *pool = specification_label(&sandbox->specification, POOL_LABEL);
    drop_tenant_named(pools, sandbox->name);
    *array_append(pools->tenants, pools->tenant_count) = (struct tenant){
        text_copy(sandbox->name), text_copy(pool), sandbox->specification.shape.memory};
}

/* One that is being changed may be between two monitors, as in a rollback. */
static bool has_left(const struct pools *pools, const struct tenant *tenant)
{
    scoped_entry struct entry entry = ENTRY_EMPTY;
    struct error error;
    if (!store_lock(&entry, pools->runtime, SHELF_SANDBOXES, tenant->name, LOCK_SH | LOCK_NB,
                    &error))
        return error.code == ENOENT;
    return !instance_is_alive(&entry);
}

void admission_reconcile(struct pools *pools)
{
    for (size_t index = pools->tenant_count; index-- > 0;) {
        if (has_left(pools, &pools->tenants[index]))
            drop_tenant(pools, index);
    }
    pools->reconciled = clock_milliseconds();
}

static uint64_t memory_of(const struct applicant *applicant)
{
    return applicant->count *
           (applicant->pool ? applicant->pool->source.shape.memory : applicant->memory);
}

/* Whether it would fit if the ready sandboxes of the first `evicted` pools were gone. */
static bool fits(const struct pools *pools, const struct applicant *applicant, size_t evicted)
{
    uint64_t count = pools->tenant_count + pools->held + applicant->count;
    uint64_t memory = admission_memory_in_use(pools) + memory_of(applicant);
    for (size_t index = 0; index < evicted; index++) {
        const struct pool *pool = pools->current[index];
        count -= pool->ready_count;
        memory -= pool->ready_count * pool->source.shape.memory;
    }
    return count <= pools->limits.sandboxes && memory <= pools->limits.memory;
}

static bool is_full(const struct pool *pool)
{
    return pool->definition.maximum &&
           pool->held + admission_count_claimed(pool) >= pool->definition.maximum;
}

/* Whether only the limits on all sandboxes can be in its way. */
static bool wants_room(const struct applicant *applicant)
{
    const struct pool *pool = applicant->pool;
    return !pool || (pool->state == POOL_READY && (!is_full(pool) || pool->ready_count > 0));
}

/* `applicant` is NULL for a refill, which comes after everybody. */
static bool has_turn(const struct pools *pools, const struct applicant *applicant)
{
    for (const struct applicant *earlier = TAILQ_FIRST(&pools->applicants);
         earlier && earlier != applicant; earlier = TAILQ_NEXT(earlier, queue)) {
        if (wants_room(earlier))
            return false;
    }
    return true;
}

static void hold(struct pools *pools, const struct applicant *applicant)
{
    pools->held += applicant->count;
    pools->held_memory += memory_of(applicant);
    if (applicant->pool)
        applicant->pool->held++;
}

static void give_back(struct pools *pools, uint32_t count, uint64_t memory)
{
    pools->held -= count;
    pools->held_memory -= count * memory;
    pthread_cond_broadcast(&pools->changed);
}

void admission_give_back(struct pool *pool)
{
    pool->held--;
    give_back(pool->pools, 1, pool->source.shape.memory);
}

bool admission_hold_spare(struct pool *pool)
{
    const struct applicant refill = {.pool = pool, .count = 1};
    if (is_full(pool) || !has_turn(pool->pools, NULL) || !fits(pool->pools, &refill, 0))
        return false;
    hold(pool->pools, &refill);
    return true;
}

bool pools_have_room(struct pools *pools)
{
    lock_for_scope(&pools->mutex);
    for (size_t index = 0; index < pools->count && !pools->closed; index++) {
        const struct applicant claim = {.pool = pools->current[index], .count = 1};
        if (claim.pool->ready_count > 0 ||
            (wants_room(&claim) && has_turn(pools, NULL) && fits(pools, &claim, pools->count)))
            return true;
    }
    return false;
}

static struct sandbox take_ready(struct pool *pool, size_t index)
{
    struct sandbox sandbox = pool->ready[index];
    memmove(&pool->ready[index], &pool->ready[index + 1],
            (--pool->ready_count - index) * sizeof sandbox);
    return sandbox;
}

void admission_discard(struct pool *pool, size_t index)
{
    struct pools *pools = pool->pools;
    struct sandbox sandbox = take_ready(pool, index);
    pool->references++;
    pools->unsettled++;
    pthread_mutex_unlock(&pools->mutex);
    start_abandon(&sandbox);
    pthread_mutex_lock(&pools->mutex);
    pools->unsettled--;
    admission_give_back(pool);
    pool_let_go(pool);
}

/* The pool whose ready sandbox stands in the applicant's way, if removing such would admit it. */
static struct pool *find_obstacle(const struct pools *pools, const struct applicant *applicant)
{
    if (applicant->pool && is_full(applicant->pool))
        return applicant->pool;
    if (!fits(pools, applicant, pools->count))
        return NULL;
    struct pool *fullest = NULL;
    for (size_t index = 0; index < pools->count; index++) {
        if (pools->current[index]->ready_count > (fullest ? fullest->ready_count : 0))
            fullest = pools->current[index];
    }
    return fullest;
}

enum outcome {
    ADMITTED,
    TRY_AGAIN,
    MUST_WAIT
};

static enum outcome try_to_admit(struct pools *pools, struct applicant *applicant)
{
    struct pool *pool = applicant->pool;
    if (pool && applicant->ready && pool->ready_count > 0) {
        /* Nothing comes on a lifeline but its end. */
        if (io_wait(pool->ready[0].lifeline, POLLIN, 0)) {
            admission_discard(pool, 0);
            return TRY_AGAIN;
        }
        *applicant->ready = take_ready(pool, 0);
        return ADMITTED;
    }
    if (!wants_room(applicant) || !has_turn(pools, applicant))
        return MUST_WAIT;
    if (!(pool && is_full(pool)) && fits(pools, applicant, 0)) {
        hold(pools, applicant);
        return ADMITTED;
    }
    struct pool *obstacle = find_obstacle(pools, applicant);
    if (obstacle)
        admission_discard(obstacle, 0);
    return obstacle ? TRY_AGAIN : MUST_WAIT;
}

static bool check_may_apply(const struct pools *pools, const struct applicant *applicant,
                            struct error *error)
{
    const struct pool *pool = applicant->pool;
    if (pools->draining || (pool && pools->closed))
        return refusal(error, ESHUTDOWN, "the service is shutting down; try again when it is back");
    if (pool && pool->retired)
        return refusal(error, ESTALE, "the pool %s was replaced", pool->definition.name);
    if (pool && pool->state == POOL_FAILED)
        return failure(error, "the pool %s is out of order: %s", pool->definition.name,
                       pool->failure.message);
    if (applicant->count <= pools->limits.sandboxes && memory_of(applicant) <= pools->limits.memory)
        return true;
    return refusal(
        error, EINVAL,
        "there can never be room for %u more with %s of memory, as the limits are %u and "
        "%s; ask for less, or raise `limits` in the service's configuration",
        applicant->count, units_format_size(memory_of(applicant)).text, pools->limits.sandboxes,
        units_format_size(pools->limits.memory).text);
}

static bool refuse_for_room(struct pools *pools, const struct applicant *applicant,
                            struct error *error)
{
    const struct pool *pool = applicant->pool;
    if (pool && pool->state == POOL_WARMING)
        error_set(error, "the pool %s is warming up", pool->definition.name);
    else if (pool && is_full(pool))
        error_set(error, "the pool %s is at its maximum of %u", pool->definition.name,
                  pool->definition.maximum);
    else
        error_set(error, "there is no room: %zu of %u sandboxes and %s of %s of memory are in use",
                  pools->tenant_count + pools->held, pools->limits.sandboxes,
                  units_format_size(admission_memory_in_use(pools)).text,
                  units_format_size(pools->limits.memory).text);
    error_append(error, "; try again later");
    pools->refused++;
    error->code = EBUSY;
    return false;
}

static bool wait_in_queue(struct pools *pools, struct applicant *applicant, struct error *error)
{
    int64_t deadline = 0;
    while (check_may_apply(pools, applicant, error)) {
        enum outcome outcome = try_to_admit(pools, applicant);
        int64_t now = clock_milliseconds();
        if (outcome == ADMITTED)
            return true;
        if (outcome == TRY_AGAIN)
            continue;
        if (now - pools->reconciled >= POLL_MILLISECONDS) {
            size_t before = pools->tenant_count;
            admission_reconcile(pools);
            if (pools->tenant_count < before)
                continue;
        }
        /* Our own housekeeping is no reason to refuse anybody for whom there may be room. */
        bool warming = applicant->pool && applicant->pool->state == POOL_WARMING;
        bool excused = warming || pools->unsettled > 0;
        uint64_t places = applicant->impatient ? 0 : pools->limits.queue;
        places += excused ? pools->limits.sandboxes : 0;
        if (deadline == 0 && count_before(pools, applicant) >= places)
            return refuse_for_room(pools, applicant, error);
        if (deadline == 0 && !excused)
            deadline = now + (int64_t)pools->limits.queue_milliseconds;
        if (deadline != 0 && now >= deadline)
            return refuse_for_room(pools, applicant, error);
        pools_wait(pools, POLL_MILLISECONDS);
        if (applicant->has_gone && applicant->has_gone(applicant->context))
            return refusal(error, ECANCELED, "the caller left while it was waiting for room");
    }
    return false;
}

bool admission_apply(struct pools *pools, struct applicant *applicant, struct error *error)
{
    TAILQ_INSERT_TAIL(&pools->applicants, applicant, queue);
    bool admitted = wait_in_queue(pools, applicant, error);
    TAILQ_REMOVE(&pools->applicants, applicant, queue);
    if (!TAILQ_EMPTY(&pools->applicants))
        pthread_cond_broadcast(&pools->changed);
    return admitted;
}

bool pools_reserve(struct pools *pools, uint32_t count, uint64_t memory,
                   struct reservation *reservation, struct error *error)
{
    lock_for_scope(&pools->mutex);
    struct applicant applicant = {.count = count, .memory = memory};
    if (!admission_apply(pools, &applicant, error))
        return false;
    *reservation = (struct reservation){pools, count, memory};
    return true;
}

void reservation_release(struct reservation *reservation)
{
    if (reservation->count == 0)
        return;
    lock_for_scope(&reservation->pools->mutex);
    give_back(reservation->pools, reservation->count, reservation->memory);
    reservation->count = 0;
}

void pools_account(struct pools *pools, struct reservation *reservation,
                   const struct sandbox *sandbox)
{
    lock_for_scope(&pools->mutex);
    admission_add_tenant(pools, sandbox);
    if (reservation && reservation->count > 0) {
        reservation->count--;
        give_back(pools, 1, reservation->memory);
    }
}

void pools_release(struct pools *pools, const char *name)
{
    lock_for_scope(&pools->mutex);
    drop_tenant_named(pools, name);
}
