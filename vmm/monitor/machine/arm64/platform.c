#include "vmm/monitor/machine/architecture.h"

#include <sys/ioctl.h>
#include <sys/param.h>

#include "vmm/monitor/machine/arm64/gic.h"
#include "vmm/monitor/machine/arm64/layout.h"

_Static_assert(GIC_PRIVATE_INTERRUPTS + FIRST_VIRTIO_INTERRUPT + MACHINE_VIRTIO_LIMIT <=
                   GIC_INTERRUPTS,
               "every device has a line");
_Static_assert(GIC_REDISTRIBUTORS_ADDRESS + MACHINE_VCPU_LIMIT * GIC_REDISTRIBUTOR_SIZE <=
                   SERIAL_ADDRESS,
               "every vCPU has a redistributor");

bool machine_create_memory(struct guest_memory *memory, uint64_t size, struct error *error)
{
    return guest_memory_create(memory, size, MEMORY_ADDRESS, size, 0, error);
}

/* No wider an address space than is needed: some Apple hosts lack KVM's default of 40 bits. */
bool architecture_choose_type(int kvm, uint64_t memory_size, unsigned long *type,
                              struct error *error)
{
    enum {
        LEAST_BITS = 32
    };
    int needed = MAX(64 - __builtin_clzll(MEMORY_ADDRESS + memory_size - 1), LEAST_BITS);
    int offered = ioctl(kvm, KVM_CHECK_EXTENSION, KVM_CAP_ARM_VM_IPA_SIZE);
    *type = KVM_VM_TYPE_ARM_IPA_SIZE(needed);
    return needed <= offered ||
           failure(error, "this CPU gives a guest only %d address bits; choose a smaller --memory",
                   offered);
}

/* SVE, pointer authentication and the performance counters are not asked for, and stay hidden. */
bool architecture_create_processors(struct machine *machine, struct error *error)
{
    struct kvm_vcpu_init reset = {0};
    if (!kvm_call(machine->vm_fd, KVM_ARM_PREFERRED_TARGET, &reset, error))
        return false;
    reset.features[0] = 1 << KVM_ARM_VCPU_PSCI_0_2;
    for (uint32_t index = 0; index < machine->config.vcpu_count; index++) {
        if (!vcpu_create(machine, index, error) ||
            !kvm_call(machine->vcpus[index].fd, KVM_ARM_VCPU_INIT, &reset, error))
            return false;
        /* All but the first wait for the guest to start them. */
        reset.features[0] |= 1 << KVM_ARM_VCPU_POWER_OFF;
    }
    return gic_create(machine, error);
}

struct placement architecture_place(enum machine_slot_kind kind, uint32_t virtio_index)
{
    if (kind == MACHINE_SLOT_SERIAL)
        return (struct placement){false, SERIAL_ADDRESS, 8, SERIAL_INTERRUPT};
    return (struct placement){
        .address = VIRTIO_ADDRESS + (uint64_t)virtio_index * GUEST_PAGE_SIZE,
        .size = GUEST_PAGE_SIZE,
        .interrupt = FIRST_VIRTIO_INTERRUPT + virtio_index,
    };
}

/* Only a machine can be asked which interrupt controllers there are. */
bool architecture_try_kvm(int kvm, struct error *error)
{
    unsigned long type;
    scoped_fd int vm =
        architecture_choose_type(kvm, 0, &type, error) ? kvm_create_vm(kvm, type, error) : -1;
    return vm >= 0 && gic_check(vm, error);
}

/* KVM answers for the whole GIC. */
bool architecture_access(struct machine *machine, bool port_space, uint64_t address, void *data,
                         uint32_t size, bool write)
{
    (void)machine;
    (void)port_space;
    (void)address;
    (void)data;
    (void)size;
    (void)write;
    return false;
}
