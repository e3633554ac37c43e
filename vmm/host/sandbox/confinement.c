#include "vmm/host/sandbox/confinement.h"

#include "vmm/base/files.h"
#include "vmm/shared/control/control.h"

bool confinement_survey(struct runtime *runtime, enum accelerator accelerator,
                        struct jail_report *report, struct error *error)
{
    scoped_writer struct wire_writer reply = {0};
    scoped_fd int stream = runtime_spawn_monitor(runtime, accelerator, error);
    return (stream >= 0 && control_call(stream, CONTROL_SURVEY, NULL, &reply, error) &&
            jail_report_decode(&reply, report, error)) ||
           failure_within(error, "cannot try the jail");
}

bool confinement_in_force(const struct sandbox *sandbox, struct jail_report *report,
                          struct error *error)
{
    if (sandbox_state(sandbox) != SANDBOX_RUNNING)
        return failure(error, "%s is not running, so it has no jail; resume it", sandbox->name);
    scoped_free char *path = entry_file(&sandbox->entry, FILE_JAIL);
    scoped_writer struct wire_writer contents = {0};
    return files_read(path, 2 * sizeof *report, &contents, error) &&
           jail_report_decode(&contents, report, error);
}
