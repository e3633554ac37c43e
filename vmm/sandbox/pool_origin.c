/* A pool that starts from a snapshot in a registry, which was warmed up once for many nodes. */
#include <stdlib.h>

#include "vmm/sandbox/pool_state.h"
#include "vmm/sandbox/snapshots.h"

bool origin_fetch(struct pool *pool, struct entry *machine, struct error *error)
{
    const char *reference = pool->definition.snapshot;
    struct runtime *runtime = pool->pools->runtime;
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    if (!snapshot_provide(&snapshot, runtime, reference, error))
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
    pools_lock(pool->pools);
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
