#include "vmm/monitor/machine/architecture.h"

/* clang-format off */
const unsigned long architecture_requests[] = {
    KVM_ARM_PREFERRED_TARGET, KVM_ARM_VCPU_INIT, /* resetting a new vCPU */
    KVM_GET_REG_LIST,                            /* which registers it has */
    KVM_GET_ONE_REG, KVM_SET_ONE_REG,            /* their values, the timers' among them */
    KVM_CREATE_DEVICE,                           /* the interrupt controller */
    KVM_GET_DEVICE_ATTR, KVM_SET_DEVICE_ATTR,    /* its addresses and its state */
    0,
};
/* clang-format on */
