#include "vmm/monitor/monitor.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "vmm/base/files.h"
#include "vmm/base/frame.h"
#include "vmm/monitor/machine/dirty_log.h"
#include "vmm/monitor/saving/state_file.h"
#include "vmm/shared/layers/generation.h"
#include "vmm/shared/protocol/protocol.h"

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

static bool begin_draft(struct monitor *monitor, struct error *error)
{
    scoped_free char *path = generation_path(DIRECTORY_LIVE, KIND_MEMORY, monitor->generation);
    return monitor->draft || (monitor->draft = memory_draft_create(&monitor->memory, path, error));
}

/* Whatever fails here fails again in the save, which reports it. */
bool monitor_take_pages(struct monitor *monitor, uint64_t *limit)
{
    enum {
        /* Writing this many takes about as long as another pause. */
        FEW_PAGES = 128
    };
    struct error ignored;
    if (!dirty_log_collect(monitor->machine, &ignored))
        return false;
    uint64_t count = guest_memory_count_dirty(&monitor->memory);
    if (count <= FEW_PAGES || count > *limit || !begin_draft(monitor, &ignored))
        return false;
    *limit = count / 2;
    memory_draft_take(monitor->draft);
    return true;
}

/*
 * Each step leaves a valid chain, so there is nothing to undo: a layer without its machine file
 * is simply part of the next save. The machine file comes last, and makes the generation whole.
 */
bool monitor_save(struct monitor *monitor, uint32_t *generation, struct error *error)
{
    bool begun = begin_draft(monitor, error);
    scoped(memory_draft_cleanup) struct memory_draft *draft = take_pointer(&monitor->draft);
    if (__atomic_load_n(&monitor->stop_reason, __ATOMIC_SEQ_CST))
        return failure(error, "%s", monitor->stop_reason);
    *generation = monitor->generation++;
    scoped_writer struct wire_writer state = {0};
    if (!begun || !collect_state(monitor, &state, error))
        return false;
    for (size_t index = 0; index < MONITOR_DISK_COUNT; index++) {
        if (!disk_freeze(monitor->disks[index], monitor->generation, error))
            return false;
    }
    scoped_free char *state_path = generation_path(DIRECTORY_LIVE, KIND_MACHINE, *generation);
    return memory_draft_finish(draft, error) && state_file_write(state_path, &state, error);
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
