/* The operations of interface/snapshots.h that go by name. */

#include "vmm/host/saves/snapshots.h"

char *cordon_snapshot(struct runtime *runtime, const char *name, const char *snapshot,
                      struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_snapshot struct snapshot made = SNAPSHOT_CLOSED;
    bool done = sandbox_open(&sandbox, runtime, name, SANDBOX_CHANGE, error) &&
                snapshot_create(&made, &sandbox, snapshot, error);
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
