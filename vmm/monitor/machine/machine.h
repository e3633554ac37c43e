/* A KVM virtual machine: memory, vCPUs, an interrupt controller, and slots for devices. */
#pragma once

#include "devices/guest_memory.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/platform.h"
#include "vmm/base/wire.h"

enum {

    MACHINE_VIRTIO_LIMIT = 8
};

struct machine;

struct machine_config {
    struct guest_memory *memory; /* borrowed; from machine_create_memory */
    uint32_t vcpu_count;
    /* The guest has ended; `reason` is NULL if it reset itself. From a vCPU's thread. */
    void (*stopped)(void *context, const char *reason);
    void *context;
    enum cpu_baseline cpu_baseline; /* to boot with, or that it was booted with */
    /*
     * Whether KVM's log of written pages waits for the first save. Until then KVM may map huge
     * pages, and that save needs MACHINE_PAGE_MAP.
     */
    bool logs_late;
};

#define MACHINE_PAGE_MAP "/proc/self/pagemap"

/* Apart from the machine, because mapping saved pages is cheaper before KVM watches them. */
bool machine_create_memory(struct guest_memory *memory, uint64_t size, struct error *error);

/* The machine starts paused. It lives until the process exits. */
struct machine *machine_create(const struct machine_config *config, struct error *error);

enum machine_slot_kind {
    MACHINE_SLOT_SERIAL,
    MACHINE_SLOT_VIRTIO
};

struct machine_slot {
    int interrupt_fd;
    int doorbell_fd; /* virtio only */
    /* To be filled by the caller before the machine runs. Called from any vCPU's thread. */
    void (*access)(void *context, uint64_t offset, void *data, uint32_t size, bool write);
    void *context;
};

/* The next free place for a device. The order of calls decides addresses and interrupts. */
struct machine_slot *machine_add_slot(struct machine *machine, enum machine_slot_kind kind,
                                      struct error *error);

struct machine_boot {
    const char *kernel_path;
    const char *initramfs_path;
    const char *command_line; /* the machine adds its console and its devices */
};

/* Exactly one of these two comes after the last slot is added. Saved state is untrusted. */
bool machine_load_kernel(struct machine *machine, const struct machine_boot *boot,
                         struct error *error);
bool machine_restore(struct machine *machine, struct wire_reader *state, struct error *error);

/*
 * Whether a machine that has run can be restored again. If so, it must first be paused and made to
 * forget what it has derived from its memory and its clock.
 */
bool machine_can_forget(const struct machine *machine);
bool machine_forget(struct machine *machine, struct error *error);

bool machine_resume(struct machine *machine, struct error *error);

/* Returns when every vCPU has stopped between two instructions. */
void machine_pause(struct machine *machine);

/* While paused. Also marks dirty in guest memory the pages that the guest has written. */
bool machine_save(struct machine *machine, struct wire_writer *state, struct error *error);

/* Returns to the host the whole pages of a range that the guest has freed. Any thread. */
void machine_release_memory(struct machine *machine, void *host, size_t size);

/* As probe_open_kvm, with the checks that are too slow for every start. */
bool machine_try_kvm(struct error *error);
