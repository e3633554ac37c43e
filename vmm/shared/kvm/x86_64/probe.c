#include "vmm/base/wire.h"
#include "vmm/shared/kvm/requirements.h"

#include "vmm/shared/kvm/probe.h"
#include <cpuid.h>

const struct capability architecture_capabilities[] = {
    CAPABILITY(KVM_CAP_TSC_DEADLINE_TIMER),
    CAPABILITY(KVM_CAP_XSAVE),
    CAPABILITY(KVM_CAP_SPLIT_IRQCHIP),
    {0},
};

static bool has_virtualization_extensions(void)
{
    enum {
        INTEL_VMX = 1 << 5,
        AMD_SVM = 1 << 2
    };
    unsigned eax, ebx, ecx, edx;
    return (__get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & INTEL_VMX)) ||
           (__get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) && (ecx & AMD_SVM));
}

bool architecture_check_host(bool has_kvm, struct error *error)
{
    /* A software backend such as kvm_pvm opens and answers, but never gets Linux to init. */
    if (!has_virtualization_extensions())
        return failure(error,
                       "the CPU offers neither VT-x nor AMD-V%s; enable virtualization in the "
                       "firmware, or nested virtualization for this VM",
                       has_kvm ? ", so /dev/kvm cannot boot Linux" : "");
    return has_kvm || failure(error, "/dev/kvm does not exist; load kvm_intel or kvm_amd, or pass "
                                     "the device into this container");
}

void probe_describe_processor(struct wire_writer *description)
{
    /* Vendor, then family, model and stepping. Features are checked on restore, through KVM. */
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __get_cpuid(0, &eax, &ebx, &ecx, &edx);
    wire_put_u32(description, ebx);
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    wire_put_u32(description, eax);
}
