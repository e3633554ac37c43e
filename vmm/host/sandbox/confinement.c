#include "vmm/host/sandbox/confinement.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "vmm/base/files.h"
#include "vmm/base/process.h"
#include "vmm/host/sandbox/proxy.h"
#include "vmm/shared/control/control.h"

enum {
    TOLD_LIMIT = 64 << 10
};

bool confinement_survey(struct runtime *runtime, enum accelerator accelerator,
                        struct jail_report *report, struct error *error)
{
    scoped_writer struct wire_writer reply = {0};
    scoped_fd int stream = runtime_spawn_monitor(runtime, accelerator, error);
    return (stream >= 0 && control_call(stream, CONTROL_SURVEY, NULL, &reply, error) &&
            jail_report_decode(&reply, report, error)) ||
           failure_within(error, "cannot try the jail");
}

static bool read_report(const struct sandbox *sandbox, struct jail_report *report,
                        struct error *error)
{
    scoped_free char *path = entry_file(&sandbox->entry, FILE_JAIL);
    scoped_writer struct wire_writer contents = {0};
    return files_read(path, 2 * sizeof *report, &contents, error) &&
           jail_report_decode(&contents, report, error);
}

bool confinement_in_force(const struct sandbox *sandbox, struct jail_report *report,
                          struct error *error)
{
    if (sandbox_state(sandbox) != SANDBOX_RUNNING)
        return failure(error, "%s is not running, so it has no jail; resume it", sandbox->name);
    return read_report(sandbox, report, error);
}

void confinement_mention_limits(const struct sandbox *sandbox)
{
    struct jail_report report;
    struct error ignored;
    if (sandbox->accelerator != ACCELERATOR_KVM || !read_report(sandbox, &report, &ignored) ||
        jail_report_has(&report, JAIL_CGROUP))
        return;
    const struct jail_gap *gap = &report.gaps[JAIL_CGROUP];
    scoped_free char *path = store_path(sandbox->runtime, "told-of-limits", NULL);
    scoped_writer struct wire_writer told = {0};
    /* The reason may name a unit, of which each login or job has a new one. */
    if (files_read(path, TOLD_LIMIT, &told, &ignored) && strstr((char *)told.data, gap->remedy))
        return;
    runtime_notify(sandbox->runtime,
                   "sandboxes start without the jail's cgroup layer, which limits their CPU, "
                   "memory and threads, because %s; %s",
                   gap->reason, gap->remedy);
    /* In place: a torn file only repeats the notice, and no temporary one can be left behind. */
    scoped_fd int marker = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (marker >= 0)
        dprintf(marker, "%s\n", gap->remedy);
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
        return (struct confinement){CONFINEMENT_UNKNOWN, .gap = report.gaps[JAIL_SECCOMP]};
    }
    found.layers = report.layers;
    for (enum jail_layer layer = 0; layer < JAIL_CGROUP; layer++) {
        if (!jail_report_has(&report, layer))
            return (struct confinement){CONFINEMENT_MISSING, report.layers, report.gaps[layer],
                                        report.weakness[0] != '\0'};
    }
    return found;
}
