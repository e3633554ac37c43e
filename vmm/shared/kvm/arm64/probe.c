#include "vmm/shared/kvm/requirements.h"

#include <sys/auxv.h>

#include "vmm/base/files.h"
#include "vmm/shared/kvm/arm64/counter.h"
#include "vmm/shared/kvm/probe.h"

const struct capability architecture_capabilities[] = {
    CAPABILITY(KVM_CAP_ARM_PSCI_0_2), CAPABILITY(KVM_CAP_ARM_VM_IPA_SIZE),
    CAPABILITY(KVM_CAP_DEVICE_CTRL),  CAPABILITY(KVM_CAP_ONE_REG),
    CAPABILITY(KVM_CAP_VCPU_EVENTS),  {0},
};

/* KVM is built into an arm64 kernel, and appears if that was started at the hypervisor's level. */
bool architecture_check_host(bool has_kvm, struct error *error)
{
    return has_kvm ||
           failure(error, "/dev/kvm does not exist; use a bare-metal host, enable nested "
                          "virtualization for this VM, or pass the device into this "
                          "container");
}

void probe_describe_processor(struct wire_writer *description)
{
    /* Always of the same core, since one host may have several kinds. */
    const char *path = "/sys/devices/system/cpu/cpu0/regs/identification/midr_el1";
    scoped_writer struct wire_writer model = {0};
    struct error ignored; /* a restore checks the model again, through KVM */
    if (files_read(path, 1 << 16, &model, &ignored))
        wire_put_bytes(description, model.data, model.size);
    wire_put_u64(description, getauxval(AT_HWCAP));
    wire_put_u64(description, getauxval(AT_HWCAP2));
    wire_put_u64(description, getauxval(AT_PAGESZ));
    wire_put_u32(description, counter_frequency());
}
