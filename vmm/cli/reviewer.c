#include "vmm/cli/reviewer.h"

#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/process.h"
#include "vmm/cli/output.h"
#include "vmm/sandbox/branch.h"

enum {
    STATUS_UNAPPLIED = 3
};

/* Returns its exit status, or -1. `arguments` has room for the program at its start. */
static int run_reviewer(const struct locations *locations, const char **arguments,
                        struct error *error)
{
    scoped_free char *path = text_format("%s/cordon-review", locations->resources);
    arguments[0] = path;
    const struct process_options options = {.arguments = arguments,
                                            .streams = {-1, -1, STDERR_FILENO}};
    pid_t child = process_spawn(&options, error);
    return child < 0 ? -1 : process_wait(child);
}

void reviewer_recover(void)
{
    scoped_locations struct locations locations = {0};
    scoped_text_list struct text_list journals = {0};
    struct error error;
    if (!locations_find(&locations, &error))
        return;
    scoped_free char *directory = text_format("%s/applying", locations.home);
    if (files_list(directory, &journals, &error) && journals.count > 0 &&
        run_reviewer(&locations, (const char *[]){NULL, "recover", NULL}, &error) < 0)
        output_notice(error.message);
}

bool reviewer_check_applied(struct runtime *runtime, const char *name, struct error *error)
{
    scoped_sandbox struct sandbox sandbox = SANDBOX_CLOSED;
    /* Whatever keeps it from opening is for the removal to report. */
    if (!sandbox_open(&sandbox, runtime, name, SANDBOX_USE, error) ||
        sandbox_has_expired(&sandbox) || !branch_may_have_changes(&sandbox))
        return true;
    sandbox_unlock(&sandbox);
    const char *arguments[] = {
        NULL,
        "unapplied",
        name,
        "--accel",
        accelerator_name(runtime->accelerator_chosen ? runtime->accelerator : sandbox.accelerator),
        NULL,
    };
    int status = run_reviewer(&runtime->locations, arguments, error);
    if (status == STATUS_UNAPPLIED)
        return failure(
            error,
            "%s has changes that were not applied; see `cordon diff %s`, or pass -f to drop them",
            name, name);
    return status == 0 ||
           failure(error,
                   "cannot tell whether %s has unapplied changes; pass -f to remove it anyway",
                   name);
}
