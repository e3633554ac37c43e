#include "vmm/monitor/machine/architecture.h"

/* clang-format off */
const unsigned long architecture_requests[] = {
    KVM_SET_TSS_ADDR, KVM_SET_IDENTITY_MAP_ADDR, /* what VT-x needs to start */
    KVM_SET_GSI_ROUTING,                         /* where each interrupt line leads */
    KVM_GET_LAPIC, KVM_SET_LAPIC,                /* each vCPU's interrupt controller */
    KVM_GET_SUPPORTED_CPUID, KVM_SET_CPUID2,     /* features */
    KVM_GET_REGS, KVM_SET_REGS,                  /* general registers */
    KVM_GET_SREGS, KVM_SET_SREGS,                /* segments and paging */
    KVM_GET_XSAVE, KVM_SET_XSAVE,                /* vector registers */
    KVM_GET_XCRS, KVM_SET_XCRS,                  /* which of those are on */
    KVM_GET_DEBUGREGS, KVM_SET_DEBUGREGS,        /* breakpoints */
    KVM_GET_MSRS, KVM_SET_MSRS,                  /* model-specific registers */
    KVM_GET_TSC_KHZ, KVM_SET_TSC_KHZ,            /* the counter's rate */
    KVM_GET_CLOCK, KVM_SET_CLOCK,                /* the guest's clock */
    0,
};
/* clang-format on */
