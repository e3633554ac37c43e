#include "vmm/host/launch/rehearsal.h"

#include "vmm/base/files.h"
#include "vmm/host/launch/launching.h"
#include "vmm/host/sandbox/base.h"

enum {
    COMMAND_MILLISECONDS = 30 * 1000
};

struct sandbox rehearsal_machine(struct runtime *runtime, const struct specification *model)
{
    struct sandbox machine = SANDBOX_CLOSED;
    machine.runtime = runtime;
    machine.accelerator = runtime->accelerator;
    machine.name = text_copy("template");
    machine.transient = true;
    machine.specification.shape = model->shape;
    machine.specification.shape.image = text_copy(model->shape.image);
    machine.specification.jail.required = model->jail.required;
    return machine;
}

bool rehearsal_plan_shares(const struct sandbox *machine, struct shares *shares,
                           struct error *error)
{
    scoped_base struct base base = BASE_CLOSED;
    base.roots.lower.mode = S_IFDIR | 0755;
    shares_plan_stand_in(shares);
    return base_attach(&base, &machine->entry, error) &&
           base_write(&base, DURABILITY_PROCESS, error);
}

static bool run_nothing(struct sandbox *clone, struct error *error)
{
    const struct guest_command command = {.arguments = TEXT_LIST("true"),
                                          .timeout_milliseconds = COMMAND_MILLISECONDS};
    struct guest_result result;
    return guest_run_quietly(clone->guest_stream, &command, &result, error);
}

static bool rehearse(const struct sandbox *booted, const struct entry *template,
                     enum launch_copies copies, struct wire_writer *record, struct error *error)
{
    scoped_sandbox struct sandbox clone =
        rehearsal_machine(booted->runtime, &booted->specification);
    if (!entry_stage(&clone.entry, clone.runtime, error))
        return false;
    scoped(shares_clear) struct shares shares = {0};
    scoped_writer struct wire_writer pages = {0};
    if (!rehearsal_plan_shares(&clone, &shares, error) ||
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
