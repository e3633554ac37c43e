/*
 * Saving and restoring vCPUs, interrupt controllers and the clock. KVM's structures are stored
 * as they are: their layout is the kernel's stable interface, and they hold no pointer.
 */
#include "vmm/monitor/machine/architecture.h"

#include <asm/processor-flags.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "vmm/monitor/machine/working_set.h"
#include "vmm/monitor/machine/x86_64/cpuid.h"
#include "vmm/monitor/machine/x86_64/interrupts.h"
#include "vmm/monitor/machine/x86_64/msr.h"

union any_part {
    struct kvm_mp_state mp_state;
    struct kvm_regs registers;
    struct kvm_sregs special_registers;
    struct kvm_xsave extended_state;
    struct kvm_xcrs extended_controls;
    struct kvm_debugregs debug_registers;
    struct kvm_lapic_state local_apic;
    struct kvm_vcpu_events events;
};

struct part {
    unsigned long get;
    unsigned long set;
    const char *name;
};

#define PART(name)                                                                                 \
    {                                                                                              \
        KVM_GET_##name, KVM_SET_##name, #name                                                      \
    }

/*
 * The order matters. Reading MP_STATE accepts pending start-up signals, which changes the rest.
 * Writing REGS clears pending exceptions; SREGS holds the APIC's base; the deadline among the
 * MSRs needs the APIC; so the MSRs follow these, and the pending events come last.
 */
static const struct part vcpu_parts[] = {
    PART(MP_STATE), PART(REGS), PART(SREGS), PART(XSAVE), PART(XCRS), PART(DEBUGREGS), PART(LAPIC),
};
static const struct part events_part = PART(VCPU_EVENTS);

static bool save_part(int fd, const struct part *part, union any_part *buffer,
                      struct wire_writer *state, struct error *error)
{
    if (!kvm_call_named(fd, part->get, part->name, buffer, error))
        return false;
    wire_put_bytes(state, buffer, _IOC_SIZE(part->get));
    return true;
}

static bool restore_part(const struct machine *machine, int fd, const struct part *part,
                         struct wire_reader *state, struct error *error)
{
    enum {
        PRESENT_COMPONENTS = 512 / sizeof(uint32_t), /* XSTATE_BV, after the legacy area */
        X87_AND_SSE = 3,
    };
    union any_part buffer;
    struct wire_reader bytes = wire_get_bytes(state);
    wire_get_raw(&bytes, &buffer, _IOC_SIZE(part->get));
    if (!wire_finished(&bytes))
        return failure(error, "the saved %s is invalid", part->name);
    /*
     * A host may have saved registers of its own that the guest was never shown. One that lacks
     * them refuses to hear of them, and one without XSAVE refuses even an empty list of controls.
     */
    uint32_t shown = cpuid_lookup(machine->processor, LEAF_SAVE_AREA, 0, EAX);
    if (part->set == KVM_SET_XSAVE)
        buffer.extended_state.region[PRESENT_COMPONENTS] &= shown | X87_AND_SSE;
    if (part->set == KVM_SET_XCRS && (!shown || buffer.extended_controls.nr_xcrs == 0))
        return true;
    return kvm_call_named(fd, part->set, part->name, &buffer, error);
}

static bool save_vcpu(const struct vcpu *vcpu, struct wire_writer *state, struct error *error)
{
    union any_part buffer = {0};
    for (size_t index = 0; index < ARRAY_LENGTH(vcpu_parts); index++) {
        if (!save_part(vcpu->fd, &vcpu_parts[index], &buffer, state, error))
            return false;
    }
    struct msr_list registers;
    if (!msr_read_state(vcpu, &registers, error))
        return false;
    wire_put_u32(state, registers.header.nmsrs);
    for (uint32_t index = 0; index < registers.header.nmsrs; index++) {
        wire_put_u32(state, registers.entries[index].index);
        wire_put_u64(state, registers.entries[index].data);
    }
    return save_part(vcpu->fd, &events_part, &buffer, state, error);
}

static bool restore_vcpu(const struct vcpu *vcpu, struct wire_reader *state, struct error *error)
{
    for (size_t index = 0; index < ARRAY_LENGTH(vcpu_parts); index++) {
        if (!restore_part(vcpu->machine, vcpu->fd, &vcpu_parts[index], state, error))
            return false;
    }
    struct msr_list registers = {.header.nmsrs = wire_get_u32(state)};
    if (registers.header.nmsrs > MSR_LIMIT)
        return failure(error, "too many MSRs were saved");
    for (uint32_t index = 0; index < registers.header.nmsrs; index++) {
        registers.entries[index].index = wire_get_u32(state);
        registers.entries[index].data = wire_get_u64(state);
    }
    return msr_write(vcpu, &registers, error) &&
           restore_part(vcpu->machine, vcpu->fd, &events_part, state, error);
}

bool architecture_save(struct machine *machine, struct wire_writer *state, struct error *error)
{
    const struct cpuid_table *cpuid = machine->processor;
    int frequency = ioctl(machine->vcpus[0].fd, KVM_GET_TSC_KHZ, 0);
    if (frequency <= 0)
        return failure_errno(error, "KVM refused KVM_GET_TSC_KHZ");
    wire_put_bytes(state, cpuid->entries, cpuid->header.nent * sizeof cpuid->entries[0]);
    wire_put_u32(state, frequency);
    wire_put_u32(state, machine->config.vcpu_count);
    for (uint32_t index = 0; index < machine->config.vcpu_count; index++) {
        if (!save_vcpu(&machine->vcpus[index], state, error))
            return false;
    }
    struct kvm_clock_data clock = {0};
    if (!kvm_call(machine->vm_fd, KVM_GET_CLOCK, &clock, error))
        return false;
    wire_put_u64(state, clock.clock);
    interrupts_save(machine, state);
    return true;
}

static bool restore_cpuid(struct machine *machine, struct wire_reader *state, struct error *error)
{
    scoped_free struct cpuid_table *offered = allocate(1, sizeof *offered);
    scoped_free struct cpuid_table *saved = allocate(1, sizeof *saved);
    struct wire_reader entries = wire_get_bytes(state);
    if (entries.size > sizeof saved->entries || entries.size % sizeof saved->entries[0] != 0)
        return failure(error, "the saved CPUID is invalid");
    saved->header.nent = entries.size / sizeof saved->entries[0];
    wire_get_raw(&entries, saved->entries, entries.size);
    /* KVM lets no vCPU that has run become another. */
    const struct cpuid_table *shown = machine->processor;
    if (shown)
        return (shown->header.nent == saved->header.nent &&
                memcmp(shown->entries, saved->entries,
                       saved->header.nent * sizeof *saved->entries) == 0) ||
               failure(error, "it was saved with another CPUID");
    if (!cpuid_for_guest(machine, offered, error))
        return false;
    features_drop_dispensable(saved, offered);
    if (!cpuid_check_compatible(saved, offered, error) || !cpuid_apply(machine, saved, error))
        return false;
    machine->processor = take_pointer(&saved);
    return true;
}

/*
 * The guest tells the time by kvmclock, which KVM derives from the counter's real rate. It is shown
 * no invariant counter, so it uses its own idea of the frequency only to set timers. So the small
 * differences between two calibrations of one host are left alone.
 */
static bool restore_frequency(const struct vcpu *vcpu, uint32_t kilohertz, struct error *error)
{
    long long native = ioctl(vcpu->fd, KVM_GET_TSC_KHZ, 0);
    if (llabs(native - kilohertz) <= native / 100 ||
        ioctl(vcpu->fd, KVM_SET_TSC_KHZ, (unsigned long)kilohertz) == 0)
        return true;
    /*
     * Without scaling, KVM can speed a counter up but not slow it down. On a faster one the guest's
     * timer interrupts come early; it finds by kvmclock that nothing is due, and sets them again.
     * KVM has noted the rate that it refused, and must be told its own again.
     */
    if (native > kilohertz && ioctl(vcpu->fd, KVM_SET_TSC_KHZ, (unsigned long)native) == 0)
        return true;
    return failure(error,
                   "it was saved on a CPU whose clock runs at %u kHz, which this one (%lld kHz) "
                   "cannot imitate; restore it on the kind of machine that saved it",
                   kilohertz, native);
}

bool architecture_restore(struct machine *machine, struct wire_reader *state, struct error *error)
{
    if (!restore_cpuid(machine, state, error))
        return false;
    uint32_t kilohertz = wire_get_u32(state);
    if (wire_get_u32(state) != machine->config.vcpu_count)
        return failure(error, "it was saved with another number of vCPUs");
    for (uint32_t index = 0; index < machine->config.vcpu_count; index++) {
        if (!restore_frequency(&machine->vcpus[index], kilohertz, error) ||
            !restore_vcpu(&machine->vcpus[index], state, error))
            return false;
    }
    /* No flags: monotonic time carries on from the save, and guest-init sets the wall clock. */
    const struct kvm_clock_data clock = {.clock = wire_get_u64(state)};
    return kvm_call(machine->vm_fd, KVM_SET_CLOCK, &clock, error) &&
           interrupts_restore(machine, state, error);
}

/*
 * Without nested paging KVM shadows the guest's page tables, and would miss the host's writes to
 * them. It offers this capability exactly if it has nested paging, from Linux 6.11.
 */
bool machine_can_forget(const struct machine *machine)
{
    return ioctl(machine->kvm_fd, KVM_CHECK_EXTENSION, KVM_CAP_PRE_FAULT_MEMORY) > 0;
}

bool machine_forget(struct machine *machine, struct error *error)
{
    /* KVM ignores a write to the counter that is within a second of its value. */
    const struct msr_list far_off = {
        .header.nmsrs = 1, .entries = {{MSR_TIME_STAMP_COUNTER, .data = UINT64_C(1) << 62}}};
    for (uint32_t index = 0; index < machine->config.vcpu_count; index++) {
        if (!msr_stop_page_notices(&machine->vcpus[index], error))
            return false;
        /* KVM flushes a vCPU's TLB only if a control register changes. */
        struct kvm_sregs registers = {0};
        if (!kvm_call(machine->vcpus[index].fd, KVM_GET_SREGS, &registers, error))
            return false;
        registers.cr4 ^= X86_CR4_PGE;
        if (!kvm_call(machine->vcpus[index].fd, KVM_SET_SREGS, &registers, error))
            return false;
    }
    return msr_write(&machine->vcpus[0], &far_off, error);
}
