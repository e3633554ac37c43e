#include "vmm/monitor/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/files.h"
#include "vmm/base/frame.h"
#include "vmm/monitor/board.h"
#include "vmm/monitor/machine/working_set.h"
#include "vmm/monitor/saving/memory_layers.h"
#include "vmm/monitor/saving/state_file.h"
#include "vmm/shared/layers/generation.h"
#include "vmm/shared/protocol/protocol.h"

/*
 * A panic ends the machine at once. Expedited grace periods make mounts and cgroups quick, and
 * nothing needs a bounce buffer. Linux reports free memory only while 32 blocks of the reporting
 * order are free, which at the default order of 4 MiB would keep 128 MiB from the host.
 */
#define KERNEL_OPTIONS                                                                             \
    "quiet panic=-1 rcupdate.rcu_expedited=1 swiotlb=noforce "                                     \
    "page_reporting.page_reporting_order=7 dummy.numdummies=0"

void monitor_stop(struct monitor *monitor, const char *reason)
{
    char *none = NULL;
    char *copy = text_copy(reason);
    if (__atomic_compare_exchange_n(&monitor->stop_reason, &none, copy, false, __ATOMIC_SEQ_CST,
                                    __ATOMIC_SEQ_CST))
        eventfd_write(monitor->stop_fd, 1);
    else
        free(copy);
}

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
        !memory_layers_map(&monitor->memory, &chain, error))
        return false;
    if (launch->copies == LAUNCH_COPIES_WORKING_SET)
        working_set_unshare(&monitor->memory, working_set->written);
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

bool monitor_start(struct monitor *monitor, const struct launch *launch, struct error *error)
{
    log_init(&monitor->log);
    monitor->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (monitor->stop_fd < 0)
        return failure_errno(error, "cannot create an eventfd");
    scoped_text_list struct text_list names = {0};
    if (!files_list(launch->directory, &names, error))
        return false;
    generation_newest(&names, NULL, &monitor->generation);
    monitor->generation++;

    bool boots = launch->initramfs[0] != '\0';
    scoped_free char *record = text_format("%s/" FILE_WORKING_SET, launch->directory);
    scoped(working_set_clear) struct working_set working_set = working_set_read(record);
    if (!machine_create_memory(&monitor->memory, launch->memory_size, error) ||
        (!boots && !map_saved_memory(monitor, launch, &names, &working_set, error)))
        return false;
    const struct machine_config config = {&monitor->memory, launch->vcpu_count, machine_stopped,
                                          monitor, launch->cpu_baseline};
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
    if (launch->base_files.share_count > 0 && !mark_unsettled(error))
        return false;
    /* From the guest's first instruction, the saved machine is the past. */
    unlink(FILE_PAUSED);
    return monitor_resume(monitor, error);
}

void monitor_pause(struct monitor *monitor)
{
    machine_pause(monitor->machine);
    for (size_t index = 0; index < monitor->device_count; index++)
        monitor->devices[index]->operations->quiesce(monitor->devices[index]);
}

bool monitor_resume(struct monitor *monitor, struct error *error)
{
    for (size_t index = 0; index < monitor->device_count; index++) {
        if (!monitor->devices[index]->operations->resume(monitor->devices[index], error))
            return false;
    }
    return machine_resume(monitor->machine, error);
}

static bool collect_state(struct monitor *monitor, struct wire_writer *state, struct error *error)
{
    scoped_writer struct wire_writer section = {0};
    if (!machine_save(monitor->machine, &section, error))
        return false;
    wire_put_bytes(state, section.data, section.size);
    for (size_t index = 0; index < monitor->device_count; index++) {
        section.size = 0;
        monitor->devices[index]->operations->save(monitor->devices[index], &section);
        wire_put_bytes(state, section.data, section.size);
    }
    return true;
}

/*
 * Each step leaves a valid chain, so there is nothing to undo: a layer without its machine file
 * is simply part of the next save. The machine file comes last, and makes the generation whole.
 */
bool monitor_save(struct monitor *monitor, uint32_t *generation, struct error *error)
{
    if (__atomic_load_n(&monitor->stop_reason, __ATOMIC_SEQ_CST))
        return failure(error, "%s", monitor->stop_reason);
    *generation = monitor->generation++;
    scoped_writer struct wire_writer state = {0};
    if (!collect_state(monitor, &state, error))
        return false;
    for (size_t index = 0; index < MONITOR_DISK_COUNT; index++) {
        if (!disk_freeze(monitor->disks[index], monitor->generation, error))
            return false;
    }
    scoped_free char *memory_path = generation_path(DIRECTORY_LIVE, KIND_MEMORY, *generation);
    scoped_free char *state_path = generation_path(DIRECTORY_LIVE, KIND_MACHINE, *generation);
    return memory_layers_save(&monitor->memory, memory_path, error) &&
           state_file_write(state_path, &state, error);
}

static bool sync_generations(const char *directory, struct error *error)
{
    scoped_text_list struct text_list names = {0};
    if (!files_list(directory, &names, error))
        return false;
    for (size_t index = 0; index < names.count; index++) {
        scoped_free char *path = text_format("%s/%s", directory, names.items[index]);
        uint32_t generation;
        if (generation_parse(names.items[index], NULL, &generation) && !files_sync(path, error) &&
            error->code != ENOENT)
            return false;
    }
    return files_sync(directory, error);
}

/* A front end may be moving generations out of the first directory, so that goes first. */
bool monitor_save_for_good(struct monitor *monitor, const char *directory, struct error *error)
{
    uint32_t generation;
    return monitor_save(monitor, &generation, error) && sync_generations(DIRECTORY_LIVE, error) &&
           sync_generations(directory, error) &&
           files_replace(FILE_PAUSED, "", 0, DURABILITY_POWER, error);
}

int monitor_ask_guest(struct monitor *monitor, uint32_t type, const void *payload, size_t size)
{
    scoped_writer struct wire_writer request = {0};
    wire_put_u32(&request, INIT_PORT_REQUESTS);
    frame_put(&request, type, payload, size);
    scoped_fd int stream = jail_connect(&monitor->jail, FILE_VSOCK_SOCKET);
    bool sent = stream >= 0 &&
                send(stream, request.data, request.size, MSG_DONTWAIT) == (ssize_t)request.size;
    return sent ? take_fd(&stream) : -1;
}

bool monitor_reload_disks(struct monitor *monitor, struct error *error)
{
    for (size_t index = 0; index < MONITOR_DISK_COUNT; index++) {
        if (!disk_reload(monitor->disks[index], error))
            return false;
    }
    return true;
}
