#include <sys/ioctl.h>
#include <unistd.h>

#include "vmm/monitor/machine/architecture.h"

bool kvm_call_named(int fd, unsigned long request, const char *name, const void *argument,
                    struct error *error)
{
    return TEMP_FAILURE_RETRY(ioctl(fd, request, argument)) >= 0 ||
           failure_errno(error, "KVM refused %s", name);
}

int kvm_create_vm(int kvm, unsigned long type, struct error *error)
{
    int vm = (int)TEMP_FAILURE_RETRY(ioctl(kvm, KVM_CREATE_VM, type));
    if (vm < 0) {
        error_set_errno(error, "KVM cannot create a machine");
        error_append(error, "; stop any other hypervisor, such as VirtualBox");
    }
    return vm;
}
