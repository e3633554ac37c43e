/* The operations of interface/snapshots.h that go by name. */

#include "vmm/host/history/checkpoints.h"
#include "vmm/host/history/listing.h"

json_t *cordon_history(struct runtime *runtime, const char *name, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    return sandbox_open(&sandbox, runtime, name, SANDBOX_USE, error)
               ? listing_describe_history(&sandbox)
               : NULL;
}

char *cordon_snapshot(struct runtime *runtime, const char *name, const char *snapshot,
                      struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_snapshot struct snapshot made = SNAPSHOT_CLOSED;
    const char *checkpoint;
    scoped_free char *source = checkpoint_split(name, &checkpoint);
    bool done = sandbox_open(&sandbox, runtime, source, SANDBOX_CHANGE, error) &&
                checkpoint_make_snapshot(&made, &sandbox, checkpoint, snapshot, error);
    return done ? text_copy(made.name) : NULL;
}

bool cordon_export(struct runtime *runtime, const char *snapshot, int output, struct error *error)
{
    scoped_snapshot struct snapshot opened = SNAPSHOT_CLOSED;
    if (!snapshot_open(&opened, runtime, snapshot, error) ||
        !snapshot_export(&opened, runtime, output, error))
        return false;
    snapshot_warn_of_exposure(&opened, runtime, "gets the export");
    return true;
}

char *cordon_import(struct runtime *runtime, int input, const char *snapshot, struct error *error)
{
    scoped_snapshot struct snapshot made = SNAPSHOT_CLOSED;
    return snapshot_import(&made, runtime, input, snapshot, error) ? text_copy(made.name) : NULL;
}
