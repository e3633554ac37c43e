#include "vmm/monitor/machine/architecture.h"

#include <linux/virtio_mmio.h>
#include <sys/eventfd.h>

#include "vmm/base/platform.h"
#include "vmm/monitor/machine/dirty_log.h"
#include "vmm/shared/kvm/probe.h"

struct machine *machine_create(const struct machine_config *config, struct error *error)
{
    if (config->vcpu_count == 0 || config->vcpu_count > MACHINE_VCPU_LIMIT) {
        error_set(error, "a machine has 1 to %d vCPUs", MACHINE_VCPU_LIMIT);
        return NULL;
    }
    scoped_free struct machine *machine = allocate(1, sizeof *machine);
    machine->config = *config;
    pthread_mutex_init(&machine->lock, NULL);
    pthread_cond_init(&machine->changed, NULL);
    machine->kvm_fd = probe_open_kvm(error);
    unsigned long type;
    if (machine->kvm_fd < 0 ||
        !architecture_choose_type(machine->kvm_fd, config->memory->size, &type, error))
        return NULL;
    machine->vm_fd = kvm_create_vm(machine->kvm_fd, type, error);
    if (machine->vm_fd < 0)
        return NULL;
    /* Memory first: after a device is registered, a change of slots waits about 10 ms. */
    if (!dirty_log_attach_memory(machine, error) || !architecture_create_processors(machine, error))
        return NULL;
    return take_pointer(&machine);
}

static int create_eventfd(struct error *error)
{
    int fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (fd < 0)
        error_set_errno(error, "cannot create an eventfd");
    return fd;
}

static bool attach_doorbell(struct machine *machine, struct machine_slot *slot, uint64_t address,
                            struct error *error)
{
    slot->doorbell_fd = create_eventfd(error);
    /* One for all of a device's queues, since each registration waits for a grace period. */
    const struct kvm_ioeventfd doorbell = {
        .addr = address + VIRTIO_MMIO_QUEUE_NOTIFY,
        .len = sizeof(uint32_t),
        .fd = slot->doorbell_fd,
    };
    return slot->doorbell_fd >= 0 && kvm_call(machine->vm_fd, KVM_IOEVENTFD, &doorbell, error);
}

struct machine_slot *machine_add_slot(struct machine *machine, enum machine_slot_kind kind,
                                      struct error *error)
{
    if (machine->slot_count == ARRAY_LENGTH(machine->slots)) {
        error_set(error, "the machine has no room for another device");
        return NULL;
    }
    struct placement placement = architecture_place(kind, machine->virtio_count);
    struct machine_slot *slot = &machine->slots[machine->slot_count];
    *slot = (struct machine_slot){.interrupt_fd = create_eventfd(error), .doorbell_fd = -1};
    const struct kvm_irqfd line = {.fd = slot->interrupt_fd, .gsi = placement.interrupt};
    if (slot->interrupt_fd < 0 || !kvm_call(machine->vm_fd, KVM_IRQFD, &line, error) ||
        (kind == MACHINE_SLOT_VIRTIO && !attach_doorbell(machine, slot, placement.address, error)))
        return NULL;
    machine->placements[machine->slot_count++] = placement;
    machine->virtio_count += kind == MACHINE_SLOT_VIRTIO;
    return slot;
}

bool machine_restore(struct machine *machine, struct wire_reader *state, struct error *error)
{
    return platform_check_saved(wire_get_text(state), error) &&
           architecture_restore(machine, state, error);
}

bool machine_save(struct machine *machine, struct wire_writer *state, struct error *error)
{
    wire_put_text(state, platform_architecture());
    /* In this order, because reading a vCPU's state can make KVM write to guest memory. */
    return architecture_save(machine, state, error) && dirty_log_collect(machine, error);
}

bool machine_try_kvm(struct error *error)
{
    scoped_fd int kvm = probe_open_kvm(error);
    return kvm >= 0 && architecture_try_kvm(kvm, error);
}
