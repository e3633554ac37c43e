/* The operations of interface/runtime.h on this machine as a whole. */

#include <unistd.h>

#include "vmm/base/process.h"
#include "vmm/emulator/emulator.h"
#include "vmm/host/life/removal_journal.h"
#include "vmm/host/policy/resolve.h"
#include "vmm/host/sandbox/undo_steps.h"

void cordon_recover(struct runtime *runtime)
{
    scoped_text_list struct text_list journals = {0};
    struct error error;
    removal_journal_recover(runtime);
    if (!store_list(runtime, SHELF_APPLYING, &journals, &error) || journals.count == 0)
        return;
    scoped_free char *path = text_format("%s/cordon-review", runtime->locations.resources);
    const struct process_options options = {.arguments = (const char *[]){path, "recover", NULL},
                                            .streams = {-1, -1, STDERR_FILENO}};
    pid_t child = process_spawn(&options, &error);
    if (child < 0)
        runtime_notify(runtime, "%s", error.message);
    else
        process_wait(child);
}

int cordon_emulate(struct runtime *runtime, char *const *arguments, struct error *error)
{
    if (!policy_check_emulation_ceiling(error))
        return -1;
    emulator_print_notice();
    return emulator_run(&runtime->locations, arguments, error);
}

bool cordon_stop_emulating(struct runtime *runtime, bool force, struct error *error)
{
    return emulator_stop(&runtime->locations, force, error);
}
