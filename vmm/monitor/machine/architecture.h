/* What the machine's common code shares with the folder of one architecture. */
#pragma once

#include <linux/kvm.h>
#include <pthread.h>

#include "vmm/monitor/machine/machine.h"
#include "vmm/monitor/machine/placement.h"

struct vcpu {
    struct machine *machine;
    int fd;
    struct kvm_run *run;
    pthread_t thread;
};

struct machine {
    struct machine_config config;
    int kvm_fd;
    int vm_fd;
    bool logs_writes; /* changes only while nothing is running */
    struct vcpu vcpus[MACHINE_VCPU_LIMIT];
    int controller_fd; /* of the interrupt controller, where it has a descriptor of its own */
    void *controller;  /* or its state, where KVM does not keep that */
    void *processor;   /* the architecture's description of the processor that the guest is shown */

    struct machine_slot slots[MACHINE_VIRTIO_LIMIT + 1];
    struct placement placements[MACHINE_VIRTIO_LIMIT + 1];
    size_t slot_count;
    uint32_t virtio_count;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool should_run;
    uint32_t thread_count;
    uint32_t running_count;
};

/* An ioctl on one of KVM's descriptors, named in the error if it fails. */
bool kvm_call_named(int fd, unsigned long request, const char *name, const void *argument,
                    struct error *error);
#define kvm_call(fd, request, argument, error)                                                     \
    kvm_call_named(fd, request, #request, argument, error)

/* A descriptor for a new machine that has nothing in it, or -1. */
int kvm_create_vm(int kvm, unsigned long type, struct error *error);

/* Creates and maps vCPU number `index`. */
bool vcpu_create(struct machine *machine, uint32_t index, struct error *error);

/*
 * The rest is what each architecture's folder defines, as it does machine_create_memory,
 * machine_load_kernel and the two for forgetting.
 */

/* The ioctls that the jail must allow it. The list ends with a zero. */
extern const unsigned long architecture_requests[];

/* The checks that need a machine. */
bool architecture_try_kvm(int kvm, struct error *error);

/* The argument of KVM_CREATE_VM. */
bool architecture_choose_type(int kvm, uint64_t memory_size, unsigned long *type,
                              struct error *error);

/* Creates the interrupt controller and the vCPUs, in the order that KVM needs. */
bool architecture_create_processors(struct machine *machine, struct error *error);

struct placement architecture_place(enum machine_slot_kind kind, uint32_t virtio_index);

/* An access where no slot is, from any vCPU's thread. False if nothing is there at all. */
bool architecture_access(struct machine *machine, bool port_space, uint64_t address, void *data,
                         uint32_t size, bool write);

bool architecture_save(struct machine *machine, struct wire_writer *state, struct error *error);
bool architecture_restore(struct machine *machine, struct wire_reader *state, struct error *error);
