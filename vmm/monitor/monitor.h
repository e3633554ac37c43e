/* One guest: a machine and its devices, in the jail that warden.h builds. */
#pragma once

#include "devices/device.h"
#include "vmm/jail/jail.h"
#include "vmm/monitor/log.h"
#include "vmm/monitor/machine/machine.h"
#include "vmm/monitor/saving/memory_draft.h"
#include "vmm/monitor/saving/memory_layers.h"
#include "vmm/shared/control/control.h"
#include "vmm/shared/control/denials.h"
#include "vmm/shared/layers/disk.h"

enum {
    MONITOR_DISK_COUNT = 2
};

/* Lives until the process exits. */
struct monitor {
    struct jail jail;
    int control_listener, vsock_listener;
    int signals; /* readable once it has been told to stop */

    struct guest_memory memory;
    struct machine *machine;
    struct memory_mappings mappings; /* of layers, in `memory` */
    struct disk *image, *disks[MONITOR_DISK_COUNT];
    struct file_events *live_files, *base_files;
    struct machine_slot *slots[MACHINE_VIRTIO_LIMIT + 1];
    struct device *devices[MACHINE_VIRTIO_LIMIT + 1];
    size_t device_count;
    int waiting_disks; /* for room on the host's */
    struct log log;
    struct denial_file denials, repositories;
    uint32_t generation;        /* the one being written */
    struct memory_draft *draft; /* of its memory, during a save */

    /* Becomes readable once `stop_reason` is set, by whichever thread found the guest dead. */
    int stop_fd;
    char *stop_reason;
    bool panicked;
};

/* start.c: builds the guest, boots or restores it, and lets it run. */
bool monitor_start(struct monitor *monitor, const struct launch *launch, struct error *error);

/*
 * start.c: putting another saved machine in the place of one that is paused and has just been
 * saved. The first takes the devices away, and opens the memory that was saved. The directory's
 * files may then be exchanged. The second restores them. After either fails, the process can only
 * exit.
 */
bool monitor_vacate(struct monitor *monitor, const struct launch *launch, struct chain *present,
                    struct error *error);
bool monitor_refill(struct monitor *monitor, const struct launch *launch,
                    const struct chain *present, struct error *error);

/* Any thread. Only the first reason is kept. */
void monitor_stop(struct monitor *monitor, const char *reason);

void monitor_pause(struct monitor *monitor);
bool monitor_resume(struct monitor *monitor, struct error *error);

/*
 * While paused, before monitor_save: true if the guest should first run on, while
 * memory_draft_write puts its dirty pages in `draft`. `limit` is the most pages for which that is
 * worthwhile. It falls each time, so that a guest cannot put a save off.
 */
bool monitor_take_pages(struct monitor *monitor, uint64_t *limit);

/* While paused: ends the generation. After a failure the guest can carry on, and loses nothing. */
bool monitor_save(struct monitor *monitor, uint32_t *generation, struct error *error);

/* While paused: saves, puts every generation on the device, and only then creates FILE_PAUSED. */
bool monitor_save_for_good(struct monitor *monitor, const char *directory, struct error *error);

/* Any thread. Sends guest-init one frame. Returns the non-blocking stream, or -1. */
int monitor_ask_guest(struct monitor *monitor, uint32_t type, const void *payload, size_t size);

/* While paused. */
bool monitor_reload_disks(struct monitor *monitor, struct error *error);
