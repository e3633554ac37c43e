/*
 * An arm64 machine's saved processor state, restored into a stand-in for KVM. That reads all that
 * the kernel would, and fails if the state reaches any setting that is not a register.
 *
 * Covers: vmm/monitor/machine/arm64/state.c vmm/monitor/machine/arm64/registers.c
 * vmm/monitor/machine/arm64/gic.c
 */
#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>

#include "tests/fuzz/tools.h"
#include "vmm/monitor/machine/architecture.h"

enum {
    VCPU_LIMIT = 4
};

static void read_as_the_kernel(uint64_t address, size_t size)
{
    static uint8_t copy[1 << 15]; /* the widest that an identifier can ask for */
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): KVM's structures hold addresses as numbers */
    memcpy(copy, (const void *)(uintptr_t)address, size);
}

static int take_register(const struct kvm_one_reg *access)
{
    if ((access->id & KVM_REG_ARCH_MASK) != KVM_REG_ARM64)
        return -1;
    read_as_the_kernel(access->addr,
                       (size_t)1 << ((access->id & KVM_REG_SIZE_MASK) >> KVM_REG_SIZE_SHIFT));
    return 0;
}

static int take_attribute(const struct kvm_device_attr *access)
{
    fuzz_require(access->group == KVM_DEV_ARM_VGIC_GRP_DIST_REGS ||
                 access->group == KVM_DEV_ARM_VGIC_GRP_REDIST_REGS ||
                 access->group == KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS ||
                 access->group == KVM_DEV_ARM_VGIC_GRP_LEVEL_INFO);
    read_as_the_kernel(access->addr, sizeof(uint64_t));
    return 0;
}

REPLACE(ioctl, play_kvm);
int play_kvm(int fd, unsigned long request, ...)
{
    (void)fd;
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    errno = EINVAL;
    read_as_the_kernel((uintptr_t)argument, _IOC_SIZE(request));
    if (request == KVM_SET_VCPU_EVENTS)
        fuzz_require(!((struct kvm_vcpu_events *)argument)->exception.ext_dabt_pending);
    return request == KVM_SET_ONE_REG       ? take_register(argument)
           : request == KVM_SET_DEVICE_ATTR ? take_attribute(argument)
                                            : 0;
}

static bool restore(struct wire_reader input)
{
    struct machine machine = {.config.vcpu_count = 1 + wire_get_u8(&input) % VCPU_LIMIT};
    struct error error = {0};
    bool restored = architecture_restore(&machine, &input, &error);
    fuzz_require(restored ? !input.failed : error.message[0] != '\0');
    tools_require_harmless(error.message, strlen(error.message));
    return restored;
}

void fuzz_seed(struct fuzz_seeds *seeds)
{
    notation_add_seeds(seeds, "monitor/machine/arm64/fuzz_state_arm64", restore);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    notation_try(restore, data, size);
}
