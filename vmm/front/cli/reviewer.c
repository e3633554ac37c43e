#include "vmm/front/cli/reviewer.h"

#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/process.h"
#include "vmm/front/arguments/output.h"
#include "vmm/host/branch/branch.h"
#include "vmm/host/life/kept.h"
#include "vmm/host/life/removal_journal.h"
#include "vmm/host/sandbox/undo_steps.h"

void reviewer_recover(void)
{
    struct runtime runtime = {.notify = output_notice};
    scoped_text_list struct text_list journals = {0};
    struct error error;
    if (!locations_find(&runtime.locations, &error))
        return;
    scoped_locations struct locations locations = runtime.locations;
    removal_journal_recover(&runtime);
    scoped_free char *directory = store_path(&runtime, SHELF_APPLYING, NULL);
    if (!files_list(directory, &journals, &error) || journals.count == 0)
        return;
    scoped_free char *path = text_format("%s/cordon-review", locations.resources);
    const struct process_options options = {.arguments = (const char *[]){path, "recover", NULL},
                                            .streams = {-1, -1, STDERR_FILENO}};
    pid_t child = process_spawn(&options, &error);
    if (child < 0)
        output_notice(error.message);
    else
        process_wait(child);
}

bool reviewer_check_applied(struct runtime *runtime, const char *name, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    bool unapplied = false;
    /* Whatever keeps it from opening is for the removal to report. */
    if (!sandbox_open(&sandbox, runtime, name, SANDBOX_USE, error) ||
        !branch_may_have_changes(&sandbox))
        return true;
    sandbox_unlock(&sandbox);
    if (!kept_find_unapplied(&sandbox, &unapplied, error)) {
        error_append(error, "; pass -f to remove it anyway");
        return false;
    }
    return !unapplied || failure(error,
                                 "%s has changes that were not applied; see `cordon diff %s`, or "
                                 "pass -f to drop them",
                                 name, name);
}
