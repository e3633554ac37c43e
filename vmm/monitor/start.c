/* Building a guest, and booting or restoring it. */
#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/monitor/board.h"
#include "vmm/monitor/machine/working_set.h"
#include "vmm/monitor/saving/memory_layers.h"
#include "vmm/monitor/saving/state_file.h"
#include "vmm/shared/layers/generation.h"

/*
 * A panic ends the machine at once. Expedited grace periods make mounts and cgroups quick, and
 * nothing needs a bounce buffer. Linux reports free memory only while 32 blocks of the reporting
 * order are free, which at the default order of 4 MiB would keep 128 MiB from the host.
 */
#define KERNEL_OPTIONS                                                                             \
    "quiet panic=-1 rcupdate.rcu_expedited=1 swiotlb=noforce "                                     \
    "page_reporting.page_reporting_order=7 dummy.numdummies=0"

static void machine_stopped(void *context, const char *reason)
{
    struct monitor *monitor = context;
    if (!reason)
        reason = __atomic_load_n(&monitor->panicked, __ATOMIC_SEQ_CST)
                     ? "the guest's kernel panicked"
                     : "the guest reset itself";
    monitor_stop(monitor, reason);
}

static bool map_saved_memory(struct monitor *monitor, const struct launch *launch,
                             const struct text_list *names, const struct working_set *working_set,
                             struct error *error)
{
    scoped_chain struct chain chain = {0};
    if (!chain_open(&chain, launch->directory, names, KIND_MEMORY, error) ||
        !memory_layers_map(&monitor->memory, &chain, &monitor->mappings, error))
        return false;
    if (launch->copies == LAUNCH_COPIES_WORKING_SET)
        working_set_unshare(&monitor->memory, working_set->written);
    working_set_unshare(&monitor->memory, launch->copied_pages);
    for (size_t index = 0;
         launch->copies == LAUNCH_COPIES_EVERYTHING && index < chain.extents.count; index++) {
        const struct extent *extent = &chain.extents.items[index];
        if (extent->state == BLOCK_DATA)
            working_set_unshare_range(&monitor->memory, extent->first, extent->count);
    }
    return true;
}

static bool restore_state(struct monitor *monitor, const char *directory,
                          const struct text_list *names, struct error *error)
{
    uint32_t generation;
    if (!generation_newest(names, KIND_MACHINE, &generation))
        return failure(error, "there is no saved machine");
    scoped_free char *path = generation_path(directory, KIND_MACHINE, generation);
    scoped_writer struct wire_writer buffer = {0};
    struct wire_reader state;
    if (!state_file_read(path, &buffer, &state, error))
        return false;
    struct wire_reader section = wire_get_bytes(&state);
    if (!machine_restore(monitor->machine, &section, error))
        return false;
    for (size_t index = 0; index < monitor->device_count && wire_finished(&section); index++) {
        struct device *device = monitor->devices[index];
        section = wire_get_bytes(&state);
        if (!device->operations->restore(device, &section, error))
            return false;
    }
    if (!wire_finished(&section) || !wire_finished(&state))
        return failure(error, "%s is malformed", path);
    return true;
}

static bool mark_unsettled(struct error *error)
{
    scoped_fd int marker = open(FILE_UNSETTLED, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    return marker >= 0 || failure_errno(error, "cannot write to the state directory");
}

static bool begin_generation(struct monitor *monitor, const struct launch *launch,
                             struct text_list *names, struct error *error)
{
    if (!files_list(launch->directory, names, error))
        return false;
    generation_newest(names, NULL, &monitor->generation);
    monitor->generation++;
    return true;
}

static bool let_run(struct monitor *monitor, const struct launch *launch, struct error *error)
{
    if (launch->base_files.share_count > 0 && !mark_unsettled(error))
        return false;
    /* From the guest's first instruction, the saved machine is the past. */
    unlink(FILE_PAUSED);
    return monitor_resume(monitor, error);
}

bool monitor_start(struct monitor *monitor, const struct launch *launch, struct error *error)
{
    monitor->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (monitor->stop_fd < 0)
        return failure_errno(error, "cannot create an eventfd");
    scoped_text_list struct text_list names = {0};
    if (!begin_generation(monitor, launch, &names, error))
        return false;

    bool boots = launch->initramfs[0] != '\0';
    scoped_free char *record = text_format("%s/" FILE_WORKING_SET, launch->directory);
    scoped(working_set_clear) struct working_set working_set = working_set_read(record);
    if (!machine_create_memory(&monitor->memory, launch->memory_size, error))
        return false;
    if (launch->is_rarely_saved)
        guest_memory_use_huge_pages(&monitor->memory, true);
    if (!boots && !map_saved_memory(monitor, launch, &names, &working_set, error))
        return false;
    const struct machine_config config = {&monitor->memory,     launch->vcpu_count,
                                          machine_stopped,      monitor,
                                          launch->cpu_baseline, launch->is_rarely_saved};
    monitor->machine = machine_create(&config, error);
    if (!monitor->machine || !board_add_devices(monitor, launch, &names, error))
        return false;
    scoped_free char *kernel = text_format("%s/" FILE_KERNEL, launch->directory);
    const struct machine_boot boot = {kernel, launch->initramfs, KERNEL_OPTIONS};
    if (boots ? !machine_load_kernel(monitor->machine, &boot, error)
              : !restore_state(monitor, launch->directory, &names, error))
        return false;
    if (boots)
        working_set_map_for_boot(monitor->machine);
    else
        working_set_map(monitor->machine, working_set.touched);
    return let_run(monitor, launch, error);
}

bool monitor_vacate(struct monitor *monitor, const struct launch *launch, struct chain *present,
                    struct error *error)
{
    scoped_text_list struct text_list names = {0};
    board_remove_devices(monitor);
    return files_list(launch->directory, &names, error) &&
           chain_open(present, launch->directory, &names, KIND_MEMORY, error);
}

bool monitor_refill(struct monitor *monitor, const struct launch *launch,
                    const struct chain *present, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    scoped_chain struct chain target = {0};
    return begin_generation(monitor, launch, &names, error) &&
           chain_open(&target, launch->directory, &names, KIND_MEMORY, error) &&
           memory_layers_exchange(&monitor->memory, present, &target, &monitor->mappings, error) &&
           machine_forget(monitor->machine, error) &&
           board_add_devices(monitor, launch, &names, error) &&
           restore_state(monitor, launch->directory, &names, error) &&
           let_run(monitor, launch, error);
}
