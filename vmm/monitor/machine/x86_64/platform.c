#include "vmm/monitor/machine/architecture.h"

#include "vmm/monitor/machine/x86_64/interrupts.h"
#include "vmm/monitor/machine/x86_64/layout.h"

bool machine_create_memory(struct guest_memory *memory, uint64_t size, struct error *error)
{
    return guest_memory_create(memory, size, 0, DEVICE_HOLE, DEVICE_HOLE_END, error);
}

bool architecture_choose_type(int kvm, uint64_t memory_size, unsigned long *type,
                              struct error *error)
{
    (void)kvm;
    (void)memory_size;
    (void)error;
    *type = 0;
    return true;
}

bool architecture_create_processors(struct machine *machine, struct error *error)
{
    /*
     * Intel needs the first two to run real mode, in which secondary vCPUs start; AMD ignores
     * them. The identity map and the interrupt controllers must both precede any vCPU.
     */
    const uint64_t identity_map = IDENTITY_MAP_ADDRESS;
    if (!kvm_call(machine->vm_fd, KVM_SET_IDENTITY_MAP_ADDR, &identity_map, error) ||
        !kvm_call(machine->vm_fd, KVM_SET_TSS_ADDR, (void *)TASK_STATE_ADDRESS, error) ||
        !interrupts_create(machine, error))
        return false;
    for (uint32_t index = 0; index < machine->config.vcpu_count; index++) {
        if (!vcpu_create(machine, index, error))
            return false;
    }
    return true;
}

struct placement architecture_place(enum machine_slot_kind kind, uint32_t virtio_index)
{
    if (kind == MACHINE_SLOT_SERIAL)
        return (struct placement){true, SERIAL_PORT, 8, SERIAL_INTERRUPT};
    return (struct placement){
        .address = VIRTIO_ADDRESS + (uint64_t)virtio_index * GUEST_PAGE_SIZE,
        .size = GUEST_PAGE_SIZE,
        .interrupt = FIRST_VIRTIO_INTERRUPT + virtio_index,
    };
}

/* The capabilities tell all. */
bool architecture_try_kvm(int kvm, struct error *error)
{
    (void)kvm;
    (void)error;
    return true;
}
