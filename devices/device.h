/* What the monitor knows of a device, and what a device is given. No KVM on either side. */
#pragma once

#include <stdint.h>

#include "devices/guest_memory.h"
#include "vmm/base/error.h"
#include "vmm/base/wire.h"

struct device_wiring {
    struct guest_memory *memory;
    int interrupt_fd; /* an eventfd; writing to it interrupts the guest */
    int doorbell_fd;  /* an eventfd that the guest's queue notifications write to */
    /* Adds a line to the sandbox's log. Any thread. */
    void (*note)(void *context, const char *message);
    /* The guest broke the device beyond repair, and would otherwise hang. Any thread. */
    void (*fault)(void *context, const char *message);
    void *context;
    /* A disk began to wait for room on the host's, for that errno; with 0, it ceased to. Optional.
     */
    void (*await_room)(void *context, int cause);
};

struct device;

/* A new device is quiesced. All but `access` are called by one thread. */
struct device_operations {
    /* A register access by any vCPU, of 1 to 8 bytes. */
    void (*access)(struct device *device, uint64_t offset, void *data, uint32_t size, bool write);
    /* With the vCPUs stopped: finishes any request, then leaves guest memory alone. */
    void (*quiesce)(struct device *device);
    bool (*resume)(struct device *device, struct error *error);
    /* While quiesced. Restored state is untrusted. */
    void (*save)(struct device *device, struct wire_writer *state);
    bool (*restore)(struct device *device, struct wire_reader *state, struct error *error);
    void (*destroy)(struct device *device);
};

/* The first member of each device's own structure. */
struct device {
    const struct device_operations *operations;
};
