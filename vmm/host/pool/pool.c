/* One pool's lifetime, and the threads and waits of them all. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "vmm/base/clock.h"
#include "vmm/host/pool/pool_state.h"

static void definition_clear(struct pool_definition *definition)
{
    free(definition->name);
    free(definition->shape.image);
    free(definition->snapshot);
    free(definition->policy_path);
    free(definition->user);
    free(definition->warm_up);
    free(definition->on_claim);
}

static struct pool_definition definition_copy(const struct pool_definition *original)
{
    struct pool_definition copy = *original;
    copy.name = text_copy(original->name);
    copy.shape.image = text_copy(original->shape.image);
    copy.snapshot = text_copy(original->snapshot);
    copy.policy_path = text_copy(original->policy_path);
    copy.user = text_copy(original->user);
    copy.warm_up = text_copy(original->warm_up);
    copy.on_claim = text_copy(original->on_claim);
    return copy;
}

void pool_settings_clear(struct pool_settings *settings)
{
    for (size_t index = 0; index < settings->count; index++)
        definition_clear(&settings->definitions[index]);
    free(settings->definitions);
    free(settings->node);
    text_list_clear(&settings->workspace_roots);
    *settings = (struct pool_settings){0};
}

void pools_wait(struct pools *pools, int64_t milliseconds)
{
    int64_t end = clock_milliseconds() + milliseconds;
    const struct timespec deadline = {end / 1000, end % 1000 * 1000000};
    pthread_cond_clockwait(&pools->changed, &pools->mutex, CLOCK_MONOTONIC, &deadline);
}

bool pools_start_thread(struct pools *pools, void *(*run)(void *), void *context)
{
    bool started = threads_start(NULL, 0, run, context);
    pools->threads += started;
    return started;
}

void pools_end_thread(struct pools *pools)
{
    pools->threads--;
    pthread_cond_broadcast(&pools->changed);
}

struct pool *pool_create(struct pools *pools, const struct pool_definition *definition,
                         const struct pool *predecessor)
{
    struct pool *pool = allocate(1, sizeof *pool);
    pool->pools = pools;
    pool->definition = definition_copy(definition);
    pool->references = 1;
    pool->warming_lifeline = -1;
    pool->source.template = ENTRY_EMPTY;
    if (predecessor)
        pool->counts = predecessor->counts;
    return pool;
}

void pool_let_go(struct pool *pool)
{
    if (--pool->references > 0)
        return;
    definition_clear(&pool->definition);
    specification_clear(&pool->origin);
    free(pool->source.shape.image);
    entry_release(&pool->source.template);
    free(pool->ready);
    free(pool);
}

void pool_retire(struct pool *pool)
{
    pool->retired = true;
    if (pool->warming_lifeline >= 0)
        shutdown(pool->warming_lifeline, SHUT_RDWR);
    pthread_cond_broadcast(&pool->pools->changed);
}

struct pool **pools_find_slot(struct pools *pools, const char *name)
{
    for (size_t index = 0; index < pools->count; index++) {
        if (text_equal(pools->current[index]->definition.name, name))
            return &pools->current[index];
    }
    return NULL;
}

struct pool *pools_find(struct pools *pools, const char *name, struct error *error)
{
    struct pool **slot = pools_find_slot(pools, name);
    if (!slot) {
        scoped_free char *printable = text_printable(name, strnlen(name, 80), false);
        error_set(error, "there is no pool named '%s'; `cordon pool ls` lists them", printable);
        error->code = ENOENT;
        return NULL;
    }
    (*slot)->references++;
    return *slot;
}

bool pool_expose_lifeline(struct pool *pool, int lifeline)
{
    lock_for_scope(&pool->pools->mutex);
    close_fd(&pool->warming_lifeline);
    if (lifeline >= 0)
        pool->warming_lifeline = fcntl(lifeline, F_DUPFD_CLOEXEC, 0);
    return !pool->retired;
}
