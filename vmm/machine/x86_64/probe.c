#include "vmm/machine/probe.h"

#include <cpuid.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>

#include "vmm/base/cleanup.h"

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

static bool check_kvm(int kvm, int open_errno, struct error *error)
{
#define CAPABILITY(name)                                                                           \
    {                                                                                              \
        name, #name                                                                                \
    }
    static const struct {
        int number;
        const char *name;
    } required[] = {
        CAPABILITY(KVM_CAP_IRQCHIP),
        CAPABILITY(KVM_CAP_IRQFD),
        CAPABILITY(KVM_CAP_IOEVENTFD),
        CAPABILITY(KVM_CAP_IMMEDIATE_EXIT),
        CAPABILITY(KVM_CAP_TSC_DEADLINE_TIMER),
        CAPABILITY(KVM_CAP_XSAVE),
        CAPABILITY(KVM_CAP_MANUAL_DIRTY_LOG_PROTECT2),
    };
    /* A software backend such as kvm_pvm opens and answers, but never gets Linux to init. */
    if (!has_virtualization_extensions())
        return failure(error,
                       "the CPU offers neither VT-x nor AMD-V%s; enable virtualization in the "
                       "firmware, or nested virtualization for this VM",
                       open_errno == ENOENT ? "" : ", so /dev/kvm cannot boot Linux");
    if (open_errno == ENOENT)
        return failure(error, "/dev/kvm does not exist; load kvm_intel or kvm_amd, or pass the "
                              "device into this container");
    errno = open_errno;
    if (kvm < 0) {
        error_set_errno(error, "cannot open /dev/kvm");
        error_append(error, "; join the group that owns it (usually kvm) and log in again");
        return false;
    }
    for (size_t index = 0; index < ARRAY_LENGTH(required); index++) {
        if (ioctl(kvm, KVM_CHECK_EXTENSION, required[index].number) <= 0)
            return failure(error, "KVM lacks %s; use Linux 5.15 or later", required[index].name);
    }
    return true;
}

int probe_open_kvm(struct error *error)
{
    scoped_fd int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    return check_kvm(kvm, kvm < 0 ? errno : 0, error) ? take_fd(&kvm) : -1;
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
