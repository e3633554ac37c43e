#include "vmm/shared/kvm/probe.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>

#include "vmm/base/cleanup.h"
#include "vmm/shared/kvm/requirements.h"

static bool check_capabilities(int kvm, const struct capability *required, struct error *error)
{
    for (; required->name; required++) {
        if (ioctl(kvm, KVM_CHECK_EXTENSION, required->number) <= 0)
            return failure(error, "KVM lacks %s; use Linux 5.15 or later", required->name);
    }
    return true;
}

static bool check_kvm(int kvm, int open_errno, struct error *error)
{
    static const struct capability common[] = {
        CAPABILITY(KVM_CAP_IRQCHIP),
        CAPABILITY(KVM_CAP_IRQFD),
        CAPABILITY(KVM_CAP_IOEVENTFD),
        CAPABILITY(KVM_CAP_IMMEDIATE_EXIT),
        CAPABILITY(KVM_CAP_MANUAL_DIRTY_LOG_PROTECT2),
        {0},
    };
    if (!architecture_check_host(open_errno != ENOENT, error))
        return false;
    errno = open_errno;
    if (kvm < 0) {
        error_set_errno(error, "cannot open /dev/kvm");
        error_append(error, "; join the group that owns it (usually kvm) and log in again");
        return false;
    }
    return check_capabilities(kvm, common, error) &&
           check_capabilities(kvm, architecture_capabilities, error);
}

int probe_open_kvm(struct error *error)
{
    scoped_fd int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    return check_kvm(kvm, kvm < 0 ? errno : 0, error) ? take_fd(&kvm) : -1;
}
