/* Saving and restoring the vCPUs, their timers and the interrupt controller. */
#include "vmm/monitor/machine/architecture.h"

#include "vmm/monitor/machine/arm64/gic.h"
#include "vmm/monitor/machine/arm64/registers.h"
#include "vmm/shared/kvm/arm64/counter.h"

/* Reading the registers completes a start that another vCPU has asked for, so they come first. */
static bool save_vcpu(const struct vcpu *vcpu, struct wire_writer *state, struct error *error)
{
    struct kvm_mp_state power = {0};
    struct kvm_vcpu_events events = {0};
    if (!registers_save(vcpu, state, error) ||
        !kvm_call(vcpu->fd, KVM_GET_MP_STATE, &power, error) ||
        !kvm_call(vcpu->fd, KVM_GET_VCPU_EVENTS, &events, error))
        return false;
    wire_put_u32(state, power.mp_state);
    wire_put_u8(state, events.exception.serror_pending);
    wire_put_u8(state, events.exception.serror_has_esr);
    wire_put_u64(state, events.exception.serror_esr);
    return true;
}

static bool restore_vcpu(const struct vcpu *vcpu, struct wire_reader *state, struct error *error)
{
    if (!registers_restore(vcpu, state, error))
        return false;
    const struct kvm_mp_state power = {wire_get_u32(state)};
    struct kvm_vcpu_events events = {0};
    events.exception.serror_pending = wire_get_u8(state);
    events.exception.serror_has_esr = wire_get_u8(state);
    events.exception.serror_esr = wire_get_u64(state);
    return kvm_call(vcpu->fd, KVM_SET_MP_STATE, &power, error) &&
           kvm_call(vcpu->fd, KVM_SET_VCPU_EVENTS, &events, error);
}

/*
 * All vCPUs share one counter, and the last that is restored sets it. That one was saved last, so
 * none of them sees time go back.
 */
bool architecture_save(struct machine *machine, struct wire_writer *state, struct error *error)
{
    wire_put_u32(state, counter_frequency());
    wire_put_u32(state, machine->config.vcpu_count);
    for (uint32_t index = 0; index < machine->config.vcpu_count; index++) {
        if (!save_vcpu(&machine->vcpus[index], state, error))
            return false;
    }
    return gic_save(machine, state, error);
}

bool architecture_restore(struct machine *machine, struct wire_reader *state, struct error *error)
{
    uint32_t hertz = wire_get_u32(state);
    if (hertz != counter_frequency())
        return failure(error,
                       "it was saved on a CPU whose counter runs at %u Hz, which this one (%u Hz) "
                       "cannot imitate; restore it on the kind of machine that saved it",
                       hertz, counter_frequency());
    if (wire_get_u32(state) != machine->config.vcpu_count)
        return failure(error, "it was saved with another number of vCPUs");
    for (uint32_t index = 0; index < machine->config.vcpu_count; index++) {
        if (!restore_vcpu(&machine->vcpus[index], state, error))
            return false;
    }
    return gic_restore(machine, state, error);
}

/* KVM takes the registers of the GIC and of the vCPUs only before the guest has run. */
bool machine_can_forget(const struct machine *machine)
{
    (void)machine;
    return false;
}

bool machine_forget(struct machine *machine, struct error *error)
{
    (void)machine;
    return failure(error, "a machine that has run cannot be restored on arm64");
}
