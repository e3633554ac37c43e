#include "vmm/host/launch/rehearsal.h"

#include <fcntl.h>

#include "vmm/base/files.h"
#include "vmm/host/launch/launching.h"
#include "vmm/host/sandbox/base.h"
#include "vmm/host/sandbox/instance.h"

enum {
    COMMAND_MILLISECONDS = 30 * 1000
};

static bool run_nothing(struct sandbox *clone, struct error *error)
{
    scoped_text_list struct text_list arguments = {0};
    text_list_add(&arguments, "true");
    const struct guest_command command = {.arguments = arguments,
                                          .timeout_milliseconds = COMMAND_MILLISECONDS};
    scoped_fd int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (nothing < 0)
        return failure_errno(error, "cannot open /dev/null");
    const struct guest_streams streams = {.input = -1, .output = nothing, .errors = nothing};
    struct guest_result result;
    return guest_run(clone->guest_stream, &command, &streams, &result, error);
}

static bool rehearse(const struct sandbox *booted, const struct entry *template,
                     enum launch_copies copies, struct wire_writer *record, struct error *error)
{
    scoped_sandbox struct sandbox clone = SANDBOX_CLOSED;
    clone.runtime = booted->runtime;
    clone.accelerator = booted->accelerator;
    clone.name = text_copy(booted->name);
    clone.transient = true;
    clone.specification.shape = booted->specification.shape;
    clone.specification.shape.image = text_copy(booted->specification.shape.image);
    clone.specification.jail.required = booted->specification.jail.required;
    if (!entry_stage(&clone.entry, clone.runtime, error))
        return false;
    scoped_base struct base base = BASE_CLOSED;
    base.roots.lower.mode = S_IFDIR | 0755;
    scoped(shares_clear) struct shares shares = {0};
    shares_plan_stand_in(&shares);
    scoped_writer struct wire_writer pages = {0};
    if (!base_attach(&base, &clone.entry, error) || !base_write(&base, DURABILITY_PROCESS, error) ||
        !entry_link_machine(&clone.entry, template->path, error) ||
        !launching_start_rehearsal(&clone, &shares, copies, error) || !run_nothing(&clone, error) ||
        !control_call(clone.lifeline, CONTROL_LIST_DIRTY_PAGES, NULL, &pages, error))
        return false;
    wire_put_bytes(record, pages.data, pages.size);
    return true;
}

void rehearsal_record(const struct sandbox *booted, const struct entry *template)
{
    scoped_writer struct wire_writer record = {0};
    scoped_free char *path = entry_file(template, FILE_WORKING_SET);
    struct error ignored;
    if (rehearse(booted, template, LAUNCH_COPIES_NOTHING, &record, &ignored) &&
        rehearse(booted, template, LAUNCH_COPIES_EVERYTHING, &record, &ignored))
        files_replace(path, record.data, record.size, DURABILITY_PROCESS, &ignored);
}
