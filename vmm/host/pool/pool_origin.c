/* A pool that starts from a snapshot in a registry, which was warmed up once for many nodes. */
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/units.h"
#include "vmm/host/pool/pool_state.h"
#include "vmm/host/saves/pulled_copies.h"
#include "vmm/host/saves/snapshots.h"
#include "vmm/host/store/file_names.h"
#include "vmm/host/store/puller.h"

static bool pull(struct pool *pool, struct snapshot *snapshot, struct error *error)
{
    const struct runtime *runtime = pool->pools->runtime;
    struct puller puller = {.kind = "snapshot", .reference = pool->definition.snapshot};
    if (!puller_start(&puller, runtime, error))
        return false;
    if (!pool_expose_lifeline(pool, puller.reports))
        shutdown(puller.reports, SHUT_RDWR);
    scoped_free char *name = puller_finish(&puller, runtime, error);
    pool_expose_lifeline(pool, -1);
    return name && snapshot_open(snapshot, runtime, name, error) &&
           snapshot_verify(snapshot, VERIFY_CHANGED, error);
}

bool origin_fetch(struct pool *pool, struct entry *machine, struct error *error)
{
    const char *reference = pool->definition.snapshot;
    struct runtime *runtime = pool->pools->runtime;
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    if (!pull(pool, &snapshot, error))
        return false;
    const struct specification *saved = &snapshot.specification;
    if (saved->mode != WORKSPACE_NONE)
        return failure(error,
                       "%s was taken with a workspace; push one of a sandbox that was created with "
                       "--no-workspace",
                       reference);
    /* By links of its own, so that the snapshot can be removed or superseded meanwhile. */
    if (!entry_stage(machine, runtime, error) ||
        !entry_link_machine(machine, snapshot.entry.path, error))
        return false;
    /* It has seen no workspace, so it may not say what a claim's held. */
    unlinkat(machine->lock, FILE_BASELINE, 0);
    unlinkat(machine->lock, FILE_MOVED, 0);
    lock_for_scope(&pool->pools->mutex);
    uint64_t limit = pool->pools->limits.memory;
    if (saved->shape.memory > limit)
        return failure(error, "one sandbox of %s is more than limits.memory, %s; raise that",
                       reference, units_format_size(limit).text);
    specification_clear(&pool->origin);
    specification_copy(&pool->origin, saved);
    return true;
}

bool origin_check_plan(const struct pool *pool, const struct plan *plan, struct error *error)
{
    const struct specification *planned = &plan->model.specification;
    return !pool->definition.snapshot || !policy_find(&planned->effective, POLICY_SETUP_COMMAND) ||
           failure(
               error,
               "the policy has a `setup`, which cannot be combined with the snapshot %s; do its "
               "work before that is taken, or use a pool with an `image`",
               pool->definition.snapshot);
}

void origin_collect(struct pools *pools)
{
    if (!pools->redefined)
        return;
    scoped_text_list struct text_list references = {0};
    for (size_t index = 0; index < pools->count; index++) {
        const struct pool *pool = pools->current[index];
        if (!pool->definition.snapshot)
            continue;
        /* What it has yet to pull may share most of its files with a copy that would go. */
        if (pool->state != POOL_READY)
            return;
        text_list_add(&references, pool->definition.snapshot);
    }
    pools->redefined = false;
    pthread_mutex_unlock(&pools->mutex);
    pulled_copies_remove_unwanted(pools->runtime, &references);
    pthread_mutex_lock(&pools->mutex);
}
