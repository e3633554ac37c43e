/*
 * See Linux's Documentation/virt/kvm/devices/arm-vgic-v3.rst. One walk over the registers serves
 * both to save and to restore, so the two cannot disagree, and saved state holds only values.
 */
#include "vmm/monitor/machine/arm64/gic.h"

#include <sys/ioctl.h>

#include "vmm/monitor/machine/arm64/layout.h"
#include "vmm/monitor/machine/arm64/registers.h"

static bool create_device(int vm_fd, struct kvm_create_device *device, struct error *error)
{
    device->type = KVM_DEV_TYPE_ARM_VGIC_V3;
    if (ioctl(vm_fd, KVM_CREATE_DEVICE, device) == 0)
        return true;
    error_set_errno(error, "KVM cannot create a GICv3 interrupt controller");
    error_append(error, "; use a host that has one, which a Raspberry Pi for example has not");
    return false;
}

bool gic_check(int vm_fd, struct error *error)
{
    return create_device(vm_fd, &(struct kvm_create_device){.flags = KVM_CREATE_DEVICE_TEST},
                         error);
}

static bool configure(int fd, uint32_t group, uint64_t attribute, const void *value,
                      struct error *error)
{
    const struct kvm_device_attr setting = {0, group, attribute, (uintptr_t)value};
    return kvm_call(fd, KVM_SET_DEVICE_ATTR, &setting, error);
}

bool gic_create(struct machine *machine, struct error *error)
{
    const uint64_t distributor = GIC_DISTRIBUTOR_ADDRESS;
    const uint64_t redistributors = GIC_REDISTRIBUTORS_ADDRESS;
    const uint32_t interrupts = GIC_INTERRUPTS;
    struct kvm_create_device device = {0};
    if (!create_device(machine->vm_fd, &device, error))
        return false;
    int fd = machine->controller_fd = (int)device.fd;
    return configure(fd, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_DIST, &distributor,
                     error) &&
           configure(fd, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_REDIST, &redistributors,
                     error) &&
           configure(fd, KVM_DEV_ARM_VGIC_GRP_NR_IRQS, 0, &interrupts, error) &&
           configure(fd, KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT, NULL, error);
}

/* Offsets in the distributor. A redistributor's second frame has the same, for its own lines. */
enum {
    GICD_CTLR = 0x0000,
    GICD_IIDR = 0x0008,
    GICD_IGROUPR = 0x0080,
    GICD_ISENABLER = 0x0100,
    GICD_ICENABLER = 0x0180,
    GICD_ISPENDR = 0x0200,
    GICD_ISACTIVER = 0x0300,
    GICD_IPRIORITYR = 0x0400,
    GICD_ICFGR = 0x0c00,
    GICD_IROUTER = 0x6000,
    GICR_SECOND_FRAME = 0x10000,
};

/* The system registers of a vCPU's interface to the controller. */
#define ICC(crn, crm, op2) (ARM64_SYS_REG(3, 0, crn, crm, op2) & KVM_DEV_ARM_VGIC_SYSREG_INSTR_MASK)
enum {
    ICC_PMR = ICC(4, 6, 0),
    ICC_BPR0 = ICC(12, 8, 3),
    ICC_AP0R0 = ICC(12, 8, 4),
    ICC_AP1R0 = ICC(12, 9, 0),
    ICC_BPR1 = ICC(12, 12, 3),
    ICC_CTLR = ICC(12, 12, 4),
    ICC_SRE = ICC(12, 12, 5),
    ICC_IGRPEN0 = ICC(12, 12, 6),
    ICC_IGRPEN1 = ICC(12, 12, 7),
};

/* After a failure it does nothing more, so a whole walk is checked once. */
struct walk {
    int fd;
    struct wire_writer *saving; /* exactly one of these two */
    struct wire_reader *restoring;
    uint32_t affinity; /* of the vCPU whose registers are meant */
    bool failed;
    struct error *error;
};

/* KVM takes 64 bits for a system register, and the low 32 for any other. */
static uint64_t access_register(struct walk *walk, unsigned long request, uint32_t group,
                                uint32_t offset, uint64_t value)
{
    uint64_t attribute = (uint64_t)walk->affinity << KVM_DEV_ARM_VGIC_V3_MPIDR_SHIFT | offset;
    const struct kvm_device_attr access = {0, group, attribute, (uintptr_t)&value};
    if (!walk->failed && ioctl(walk->fd, request, &access) < 0) {
        error_set_errno(walk->error,
                        "KVM refused register %#x in group %u of the interrupt controller", offset,
                        group);
        walk->failed = true;
    }
    return value;
}

/* Saves or restores one register, and returns its value. */
static uint32_t carry(struct walk *walk, uint32_t group, uint32_t offset)
{
    if (walk->saving) {
        uint32_t value = access_register(walk, KVM_GET_DEVICE_ATTR, group, offset, 0);
        wire_put_u32(walk->saving, value);
        return value;
    }
    uint32_t value = wire_get_u32(walk->restoring);
    if (walk->restoring->failed && !walk->failed) {
        error_set(walk->error, "the saved interrupt controller is invalid");
        walk->failed = true;
    }
    return access_register(walk, KVM_SET_DEVICE_ATTR, group, offset, value);
}

/* Some lines, and where their registers are. */
struct lines {
    uint32_t group, base;
    uint32_t first, end;
};

static void carry_field(struct walk *walk, const struct lines *lines, uint32_t offset,
                        uint32_t bits_per_line)
{
    for (uint32_t bit = lines->first * bits_per_line; bit < lines->end * bits_per_line; bit += 32)
        carry(walk, lines->group, lines->base + offset + bit / 8);
}

/* What a line is comes before what is happening on it. */
static void carry_lines(struct walk *walk, const struct lines *lines)
{
    /* Writing ISENABLER disables nothing, and a new controller has some lines enabled. */
    for (uint32_t line = lines->first; walk->restoring && line < lines->end; line += 32)
        access_register(walk, KVM_SET_DEVICE_ATTR, lines->group,
                        lines->base + GICD_ICENABLER + line / 8, UINT32_MAX);
    carry_field(walk, lines, GICD_IGROUPR, 1);
    carry_field(walk, lines, GICD_ICFGR, 2);
    carry_field(walk, lines, GICD_IPRIORITYR, 8);
    carry_field(walk, lines, GICD_ISENABLER, 1);
    /* ISPENDR holds only what was latched. A timer's line is pending for as long as it is high. */
    for (uint32_t line = lines->first; line < lines->end; line += 32)
        carry(walk, KVM_DEV_ARM_VGIC_GRP_LEVEL_INFO,
              VGIC_LEVEL_INFO_LINE_LEVEL << KVM_DEV_ARM_VGIC_LINE_LEVEL_INFO_SHIFT | line);
    carry_field(walk, lines, GICD_ISPENDR, 1);
    carry_field(walk, lines, GICD_ISACTIVER, 1);
}

static void carry_distributor(struct walk *walk)
{
    const struct lines shared = {KVM_DEV_ARM_VGIC_GRP_DIST_REGS, 0, GIC_PRIVATE_INTERRUPTS,
                                 GIC_INTERRUPTS};
    /* First, because the revision in it decides how KVM treats the other registers. */
    carry(walk, shared.group, GICD_IIDR);
    carry(walk, shared.group, GICD_CTLR);
    carry_field(walk, &shared, GICD_IROUTER, 64);
    carry_lines(walk, &shared);
}

/* The rest of a redistributor serves an ITS, or is constant in KVM. */
static void carry_redistributor(struct walk *walk)
{
    const struct lines private = {KVM_DEV_ARM_VGIC_GRP_REDIST_REGS, GICR_SECOND_FRAME, 0,
                                  GIC_PRIVATE_INTERRUPTS};
    carry_lines(walk, &private);
}

static void carry_interface(struct walk *walk)
{
    static const uint32_t plain[] = {ICC_PMR, ICC_BPR0, ICC_BPR1, ICC_IGRPEN0, ICC_IGRPEN1};
    const uint32_t group = KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS;
    carry(walk, group, ICC_SRE);
    uint32_t priority_bits = (carry(walk, group, ICC_CTLR) >> 8 & 7) + 1;
    for (size_t index = 0; index < ARRAY_LENGTH(plain); index++)
        carry(walk, group, plain[index]);
    /* These have a bit for each priority that can preempt, of which there are 32, 64 or 128. */
    uint32_t count = priority_bits >= 7 ? 4 : priority_bits == 6 ? 2 : 1;
    for (uint32_t index = 0; index < count; index++) {
        carry(walk, group, ICC_AP0R0 + index);
        carry(walk, group, ICC_AP1R0 + index);
    }
}

static bool carry_all(struct machine *machine, struct walk walk)
{
    walk.fd = machine->controller_fd;
    carry_distributor(&walk);
    for (uint32_t index = 0; index < machine->config.vcpu_count && !walk.failed; index++) {
        if (!registers_read_affinity(&machine->vcpus[index], &walk.affinity, walk.error))
            return false;
        carry_redistributor(&walk);
        carry_interface(&walk);
    }
    return !walk.failed;
}

bool gic_save(struct machine *machine, struct wire_writer *state, struct error *error)
{
    return carry_all(machine, (struct walk){.saving = state, .error = error});
}

bool gic_restore(struct machine *machine, struct wire_reader *state, struct error *error)
{
    return carry_all(machine, (struct walk){.restoring = state, .error = error});
}
