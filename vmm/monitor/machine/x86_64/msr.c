#include "vmm/monitor/machine/x86_64/msr.h"

#include <asm/kvm_para.h>
#include <string.h>
#include <sys/ioctl.h>

#include "vmm/monitor/machine/x86_64/features.h"

enum {
    MSR_TRANSACTION_CONTROL = 0x122, /* TSX_CTRL */
    MSR_TIMER_DEADLINE = 0x6e0,
};

/* All that the features in cpuid.c give a guest. KVM_GET_SREGS carries a few more. */
static const uint32_t state_registers[] = {
    0x174,      /* SYSENTER_CS */
    0x175,      /* SYSENTER_ESP */
    0x176,      /* SYSENTER_EIP */
    0xc0000081, /* STAR */
    0xc0000082, /* LSTAR */
    0xc0000083, /* CSTAR */
    0xc0000084, /* SYSCALL_MASK */
    0xc0000102, /* KERNEL_GS_BASE */
    0xc0000103, /* TSC_AUX */
    0x277,      /* PAT */
    0x48,       /* SPEC_CTRL */
    0x140,      /* MISC_FEATURES_ENABLES */
    0xda0,      /* XSS */
    0xc001011f, /* VIRT_SPEC_CTRL */
    MSR_TRANSACTION_CONTROL,
    MSR_MISCELLANEOUS_ENABLE,
    MSR_KVM_SYSTEM_TIME_NEW,
    MSR_KVM_STEAL_TIME,
    MSR_KVM_PV_EOI_EN,
    MSR_TIME_STAMP_COUNTER,
    0x3b,               /* TSC_ADJUST */
    MSR_TIMER_DEADLINE, /* last: it is armed against the counter */
};

_Static_assert(ARRAY_LENGTH(state_registers) <= MSR_LIMIT, "the list holds them all");

/* A timer that fired as the vCPU stopped reads as disarmed. One interrupt too many is harmless. */
static void rearm_timer(struct msr_list *list)
{
    uint64_t now = 0;
    for (uint32_t index = 0; index < list->header.nmsrs; index++) {
        struct kvm_msr_entry *entry = &list->entries[index];
        if (entry->index == MSR_TIME_STAMP_COUNTER)
            now = entry->data;
        if (entry->index == MSR_TIMER_DEADLINE && entry->data == 0)
            entry->data = now;
    }
}

/*
 * For a guest that is shown no RTM, KVM sets TSX_CTRL by itself on the hosts that have one. That
 * value is the host's business: another may refuse it, or need its own to keep TSX off.
 */
static void drop_host_settings(const struct vcpu *vcpu, struct msr_list *list)
{
    uint32_t kept = 0;
    for (uint32_t index = 0; index < list->header.nmsrs; index++) {
        if (list->entries[index].index != MSR_TRANSACTION_CONTROL ||
            (cpuid_lookup(vcpu->machine->processor, 7, 0, EBX) & FEATURE_TRANSACTIONS))
            list->entries[kept++] = list->entries[index];
    }
    list->header.nmsrs = kept;
}

bool msr_read_state(const struct vcpu *vcpu, struct msr_list *list, struct error *error)
{
    list->header.nmsrs = 0;
    /* KVM stops at the first register that it lacks, and returns how many it read. */
    for (size_t next = 0; next < ARRAY_LENGTH(state_registers); next++) {
        struct msr_list batch = {0};
        while (next + batch.header.nmsrs < ARRAY_LENGTH(state_registers)) {
            batch.entries[batch.header.nmsrs].index = state_registers[next + batch.header.nmsrs];
            batch.header.nmsrs++;
        }
        int count = ioctl(vcpu->fd, KVM_GET_MSRS, &batch);
        if (count < 0)
            return failure_errno(error, "KVM refused KVM_GET_MSRS");
        memcpy(&list->entries[list->header.nmsrs], batch.entries, count * sizeof batch.entries[0]);
        list->header.nmsrs += count;
        next += count;
    }
    drop_host_settings(vcpu, list);
    rearm_timer(list);
    return true;
}

static bool holds_state(uint32_t number)
{
    for (size_t index = 0; index < ARRAY_LENGTH(state_registers); index++) {
        if (state_registers[index] == number)
            return true;
    }
    return false;
}

/*
 * Hosts read as zero some registers that they lack and so will not write. TSX_CTRL can only turn
 * off what the guest is then not using.
 */
static bool may_be_refused(const struct kvm_msr_entry *entry)
{
    return entry->data == 0 || entry->index == MSR_TRANSACTION_CONTROL;
}

bool msr_write(const struct vcpu *vcpu, const struct msr_list *given, struct error *error)
{
    for (uint32_t index = 0; index < given->header.nmsrs; index++) {
        if (!holds_state(given->entries[index].index))
            return failure(error, "MSR %#x is not guest state", given->entries[index].index);
    }
    struct msr_list list = *given;
    drop_host_settings(vcpu, &list);
    for (uint32_t next = 0; next < list.header.nmsrs; next++) {
        struct msr_list batch = {.header.nmsrs = list.header.nmsrs - next};
        memcpy(batch.entries, &list.entries[next], batch.header.nmsrs * sizeof batch.entries[0]);
        int count = ioctl(vcpu->fd, KVM_SET_MSRS, &batch);
        if (count < 0)
            return failure_errno(error, "KVM refused KVM_SET_MSRS");
        next += count;
        if (next < list.header.nmsrs && !may_be_refused(&list.entries[next]))
            return failure(error, "KVM refused the value of MSR %#x", list.entries[next].index);
    }
    return true;
}

bool msr_stop_page_notices(const struct vcpu *vcpu, struct error *error)
{
    const struct msr_list off = {.header.nmsrs = 1, .entries = {{.index = MSR_KVM_ASYNC_PF_EN}}};
    return ioctl(vcpu->fd, KVM_SET_MSRS, &off) == 1 ||
           failure(error, "KVM refused to turn off asynchronous page faults");
}
