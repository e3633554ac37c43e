/* A key's snapshots and checkpoints. */

#include <errno.h>

#include "vmm/base/files.h"
#include "vmm/host/history/checkpoints.h"
#include "vmm/host/history/listing.h"
#include "vmm/host/owners/service/holdings.h"
#include "vmm/host/owners/service/tenure.h"

/* Allocated. Code: ENOENT. */
static char *find_own(const struct tenant *tenant, const char *name, struct error *error)
{
    scoped_free char *stored_name = holdings_snapshot_name(tenant->service, tenant->key, name);
    scoped_free char *path = store_path(tenant->service->runtime, SHELF_SNAPSHOTS, stored_name);
    if (store_check_name(stored_name, error) && files_exist(path))
        return take_pointer(&stored_name);
    (void)refusal(error, ENOENT, "this key has no snapshot '%.80s'; GET /snapshots lists them",
                  name);
    return NULL;
}

static bool check_new_name(const struct tenant *tenant, const char *stored_name,
                           struct error *error)
{
    const char *name = holdings_own_name(tenant->key, stored_name);
    if (!name[0] || !store_check_name(stored_name, error))
        return refusal(error, EINVAL,
                       "the name is not valid; use up to %d letters, digits, '.', '-' and '_'",
                       62 - KEY_IDENTIFIER_LENGTH);
    if (pools_has(tenant->service->pools, name))
        return refusal(error, EEXIST, "'%s' is the name of a pool; choose another", name);
    scoped_free char *existing = find_own(tenant, name, error);
    return !existing ||
           refusal(error, EEXIST, "a snapshot named '%s' exists; delete it, or choose another name",
                   name);
}

char *tenant_snapshot(const struct tenant *tenant, struct lease *lease, const char *checkpoint,
                      const char *name, struct error *error)
{
    scoped_free char *invented = store_invent_identifier();
    scoped_free char *stored_name =
        holdings_snapshot_name(tenant->service, tenant->key, name ?: invented);
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    lease_touch(lease);
    if (!check_new_name(tenant, stored_name, error) || !holdings_check(tenant, error) ||
        !tenure_open(lease, &sandbox, SANDBOX_CHANGE, error) ||
        !checkpoint_make_snapshot(&snapshot, &sandbox, checkpoint, stored_name, error))
        return NULL;
    snapshot_close(&snapshot);
    sandbox_close(&sandbox);

    /* Its size is known only now. */
    if (holdings_check(tenant, error))
        return take_pointer(&stored_name);
    struct error ignored;
    snapshot_remove(tenant->service->runtime, stored_name, &ignored);
    return NULL;
}

static bool was_taken_from(const struct tenant *tenant, const char *stored_name,
                           const char *sandbox)
{
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    struct error gone;
    return snapshot_open(&snapshot, tenant->service->runtime, stored_name, &gone) &&
           text_equal(snapshot.sandbox, sandbox);
}

bool tenant_list_snapshots(const struct tenant *tenant, const char *sandbox, const char *name,
                           struct text_list *stored_names, struct error *error)
{
    scoped_free char *wanted =
        name ? holdings_snapshot_name(tenant->service, tenant->key, name) : NULL;
    scoped_text_list struct text_list all = {0};
    if (!holdings_list_snapshots(tenant->service->runtime, tenant->key, &all, error))
        return false;
    for (size_t index = 0; index < all.count; index++) {
        if ((!wanted || text_equal(wanted, all.items[index])) &&
            (!sandbox || was_taken_from(tenant, all.items[index], sandbox)))
            text_list_add(stored_names, all.items[index]);
    }
    return true;
}

bool tenant_remove_snapshot(const struct tenant *tenant, const char *name, struct error *error)
{
    scoped_free char *stored_name = find_own(tenant, name, error);
    if (!stored_name && pools_has(tenant->service->pools, name))
        return refusal(error, EACCES, "'%s' is a pool; only the service's configuration removes it",
                       name);
    return stored_name && snapshot_remove(tenant->service->runtime, stored_name, error);
}

/* Another shape would take memory that was never admitted. */
static bool check_same_shape(const struct tenant *tenant, const struct lease *lease,
                             const char *stored_name, struct error *error)
{
    scoped_snapshot struct snapshot snapshot = SNAPSHOT_CLOSED;
    if (!snapshot_open(&snapshot, tenant->service->runtime, stored_name, error))
        return false;
    const struct shape *shape = &snapshot.specification.shape;
    return (shape->memory == lease->memory && shape->cpus == lease->cpus &&
            shape->disk == lease->disk) ||
           refusal(error, EAGAIN, "%s is of a machine of another size; create a sandbox from it",
                   stored_name);
}

json_t *tenant_history(struct lease *lease, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    return tenure_open_work(lease, &sandbox, SANDBOX_USE, error)
               ? listing_describe_history(&sandbox)
               : NULL;
}

bool tenant_rollback(const struct tenant *tenant, struct lease *lease, const char *name, bool cold,
                     struct error *error)
{
    bool to_checkpoint = name[0] == '@';
    scoped_free char *stored_name = to_checkpoint ? text_copy(name) : find_own(tenant, name, error);
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    lease_touch(lease);
    return stored_name && (to_checkpoint || check_same_shape(tenant, lease, stored_name, error)) &&
           tenure_open(lease, &sandbox, SANDBOX_CHANGE, error) &&
           tenure_rollback(lease, &sandbox, stored_name, cold, error);
}
