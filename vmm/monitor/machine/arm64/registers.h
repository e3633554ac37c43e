/* A vCPU's registers, which KVM reads and writes one at a time. Its timers are among them. */
#pragma once

#include <stddef.h>

#include "vmm/monitor/machine/architecture.h"

/* The identifier of a 64-bit member of struct user_pt_regs. */
#define CORE_REGISTER(member)                                                                      \
    (KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | KVM_REG_ARM_CORE_REG(regs.member))

bool registers_write(const struct vcpu *vcpu, uint64_t identifier, uint64_t value,
                     struct error *error);

/* The number by which the device tree and the interrupt controller know the vCPU. */
bool registers_read_affinity(const struct vcpu *vcpu, uint32_t *affinity, struct error *error);

/* Every register that KVM lists. */
bool registers_save(const struct vcpu *vcpu, struct wire_writer *state, struct error *error);
bool registers_restore(const struct vcpu *vcpu, struct wire_reader *state, struct error *error);
