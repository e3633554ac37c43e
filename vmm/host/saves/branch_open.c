#include "vmm/host/saves/branch_open.h"

#include "vmm/host/branch/branch.h"
#include "vmm/host/branch/migration.h"
#include "vmm/host/grants/shares.h"
#include "vmm/host/saves/saving.h"

bool branch_open(struct sandbox *sandbox, struct base *base, struct error *error)
{
    if (!branch_check(sandbox, error))
        return false;
    /* Its monitor is the old one too, which knows of no pinned tree. */
    bool running = sandbox_state(sandbox) == SANDBOX_RUNNING;
    if (running && !sandbox->specification.pinned &&
        !(shares_require_workspace(sandbox, error) && sandbox_pause(sandbox, error) &&
          sandbox_resume(sandbox, RESUMING_ONWARD, error)))
        return false;
    return migration_run(sandbox, error) && (!running || branch_catch_up(sandbox, error)) &&
           base_open(base, sandbox, error);
}
