#include "vmm/host/sandbox/confinement.h"

#include "vmm/base/files.h"
#include "vmm/base/process.h"
#include "vmm/host/sandbox/proxy.h"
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

const struct confined_program confined_programs[] = {
    {"proxy", "cordon-proxy", "a guest's TLS and HTTP are read with no files, exec or new sockets"},
    {"changes", "cordon-reader",
     "a guest's changes are parsed with only its own sandbox in reach, read-only"},
    {"commits", "cordon-quarantine",
     "git reads a guest's objects with only a scratch repository to write"},
    {"image", "cordon-unpack-image",
     "an image's layers are unpacked with only the output in reach"},
    {"snapshot", "cordon-unpack-snapshot",
     "an imported snapshot is unpacked with only its own directory in reach"},
    {0},
};

static int start_survey(const struct confined_program *program, const struct runtime *runtime,
                        struct error *error)
{
    scoped_free char *path = text_format("%s/%s", runtime->locations.resources, program->file);
    return process_spawn_peer((const char *[]){path, JAIL_SURVEY_ARGUMENT, NULL}, NULL, false,
                              error);
}

struct confinement confinement_of(const struct confined_program *program,
                                  const struct runtime *runtime, const struct sandbox *sandbox)
{
    struct error error;
    scoped_fd int stream =
        sandbox && text_equal(program->name, "proxy") ? proxy_connect(sandbox) : -1;
    struct confinement found = {.state =
                                    stream >= 0 ? CONFINEMENT_IN_FORCE : CONFINEMENT_AVAILABLE};
    if (stream < 0)
        stream = start_survey(program, runtime, &error);
    scoped_writer struct wire_writer reply = {0};
    struct jail_report report = {0};
    if (stream < 0 || !control_call(stream, CONTROL_SURVEY, NULL, &reply, &error) ||
        !jail_report_decode(&reply, &report, &error)) {
        jail_report_drop(&report, JAIL_SECCOMP, error.message);
        return (struct confinement){CONFINEMENT_UNKNOWN, 0, report.gaps[JAIL_SECCOMP]};
    }
    found.layers = report.layers;
    for (enum jail_layer layer = 0; layer < JAIL_CGROUP; layer++) {
        if (!jail_report_has(&report, layer))
            return (struct confinement){CONFINEMENT_MISSING, report.layers, report.gaps[layer]};
    }
    return found;
}
