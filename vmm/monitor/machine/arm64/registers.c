#include "vmm/monitor/machine/arm64/registers.h"

#include <inttypes.h>
#include <sys/ioctl.h>

enum {
    /* Linux 6.12 lists about 300. */
    REGISTER_LIMIT = 2048,
    /* A vector register. Only SVE's are wider, and the guest is not offered those. */
    WIDTH_LIMIT = 16,
};

bool registers_write(const struct vcpu *vcpu, uint64_t identifier, uint64_t value,
                     struct error *error)
{
    const struct kvm_one_reg access = {identifier, (uintptr_t)&value};
    return kvm_call(vcpu->fd, KVM_SET_ONE_REG, &access, error);
}

bool registers_read_affinity(const struct vcpu *vcpu, uint32_t *affinity, struct error *error)
{
    const uint64_t mpidr_el1 = ARM64_SYS_REG(3, 0, 0, 0, 5);
    const uint32_t three_levels = 0xffffff;
    uint64_t value = 0;
    const struct kvm_one_reg access = {mpidr_el1, (uintptr_t)&value};
    if (!kvm_call(vcpu->fd, KVM_GET_ONE_REG, &access, error))
        return false;
    *affinity = value & three_levels;
    return true;
}

static size_t width_of(uint64_t identifier)
{
    return (size_t)1 << ((identifier & KVM_REG_SIZE_MASK) >> KVM_REG_SIZE_SHIFT);
}

bool registers_save(const struct vcpu *vcpu, struct wire_writer *state, struct error *error)
{
    scoped_free struct kvm_reg_list *list =
        allocate(1, sizeof *list + REGISTER_LIMIT * sizeof list->reg[0]);
    list->n = REGISTER_LIMIT;
    if (!kvm_call(vcpu->fd, KVM_GET_REG_LIST, list, error))
        return false;
    wire_put_u32(state, (uint32_t)list->n);
    for (size_t index = 0; index < list->n; index++) {
        uint64_t identifier = list->reg[index];
        wire_put_u64(state, identifier);
        const struct kvm_one_reg access = {identifier,
                                           (uintptr_t)wire_extend(state, width_of(identifier))};
        if (!kvm_call(vcpu->fd, KVM_GET_ONE_REG, &access, error))
            return failure_within(error, "register %#" PRIx64, identifier);
    }
    return true;
}

/*
 * The registers that describe the processor are written back too, and KVM refuses a value that
 * this host cannot honour. Writing the virtual counter makes it carry on from the save.
 */
bool registers_restore(const struct vcpu *vcpu, struct wire_reader *state, struct error *error)
{
    uint32_t count = wire_get_u32(state);
    if (count == 0 || count > REGISTER_LIMIT)
        return failure(error, "the saved registers are invalid");
    for (uint32_t index = 0; index < count; index++) {
        uint64_t identifier = wire_get_u64(state);
        uint8_t value[WIDTH_LIMIT];
        bool fits = width_of(identifier) <= sizeof value;
        if (fits)
            wire_get_raw(state, value, width_of(identifier));
        if (!fits || state->failed)
            return failure(error, "the saved registers are invalid");
        const struct kvm_one_reg access = {identifier, (uintptr_t)value};
        if (ioctl(vcpu->fd, KVM_SET_ONE_REG, &access) < 0)
            return failure(error,
                           "it was saved on a CPU or a host kernel that this one cannot imitate "
                           "(KVM refused register %#" PRIx64 "); restore it on the kind of "
                           "machine that saved it",
                           identifier);
    }
    return true;
}
