/*
 * An x86-64 machine's saved processor state, restored into a stand-in for KVM. That reads all that
 * the kernel would, and fails if it is asked to give a guest more than a guest is ever shown. Then
 * the guest accesses its interrupt controllers.
 *
 * Covers: vmm/monitor/machine/x86_64/state.c vmm/monitor/machine/x86_64/msr.c
 * vmm/monitor/machine/x86_64/cpuid.c vmm/monitor/machine/x86_64/interrupts.c
 */
#include <asm/kvm_para.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "tests/fuzz/tools.h"
#include "vmm/monitor/machine/x86_64/cpuid.h"
#include "vmm/monitor/machine/x86_64/interrupts.h"
#include "vmm/monitor/machine/x86_64/msr.h"

enum {
    VCPU_LIMIT = 4,
    NATIVE_KILOHERTZ = 2000000,
    LEAF_PERFORMANCE_COUNTERS = 0xa,
    MSR_FEATURE_CONTROL = 0x3a, /* which would turn on nested virtualization */
    MSR_THAT_IS_LACKING = 0x122,
    SAVE_COMPONENTS = 7, /* x87, SSE and AVX */
};

/* An Intel processor with SSE3, XSAVE, AVX2, and with VT-x and counters, which are never shown. */
static const struct kvm_cpuid_entry2 supported[] = {
    {.function = 0, .eax = 0x16, .ebx = 0x756e6547, .ecx = 0x6c65746e, .edx = 0x49656e69},
    {.function = 1, .ecx = BIT(0) | BIT(5) | BIT(26), .edx = BIT(0)},
    {.function = 7, .flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX, .ebx = BIT(5)},
    {.function = LEAF_PERFORMANCE_COUNTERS, .eax = 2},
    {.function = LEAF_SAVE_AREA, .flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX, .eax = SAVE_COMPONENTS},
    {.function = LEAF_SAVE_AREA, .index = 2, .flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX, .ebx = 576},
    {.function = KVM_CPUID_SIGNATURE, .ebx = 0x4b4d564b, .ecx = 0x564b4d56, .edx = 0x4d},
};

static bool can_scale;

static int take_cpuid(const struct cpuid_table *table)
{
    fuzz_require(table->header.nent <= CPUID_ENTRY_LIMIT);
    /* Whatever its flags, KVM heeds the first entry of a leaf that has no subleaves. */
    bool first = true;
    for (uint32_t index = 0; index < table->header.nent; index++) {
        const struct kvm_cpuid_entry2 *entry = &table->entries[index];
        fuzz_require(entry->function != LEAF_PERFORMANCE_COUNTERS);
        fuzz_require(entry->function != 1 || !first || !(entry->ecx & BIT(5)));
        first &= entry->function != 1;
        fuzz_require(entry->function <= KVM_CPUID_FEATURES || entry->function >= EXTENDED(0));
    }
    fuzz_require(!(cpuid_lookup(table, EXTENDED(1), 0, ECX) & BIT(2))); /* AMD-V */
    return 0;
}

/* Like KVM, it stops at a register that it lacks, and says how many came before. */
static int carry_registers(const struct msr_list *list)
{
    fuzz_require(list->header.nmsrs <= MSR_LIMIT);
    uint32_t count = 0;
    for (; count < list->header.nmsrs && list->entries[count].index != MSR_THAT_IS_LACKING; count++)
        fuzz_require(list->entries[count].index != MSR_FEATURE_CONTROL);
    return (int)count;
}

/* A level-triggered message would make KVM report its end, for which the monitor has no answer. */
static int take_routes(const struct kvm_irq_routing *table)
{
    fuzz_require(table->nr <= KVM_IOAPIC_NUM_PINS);
    for (uint32_t index = 0; index < table->nr; index++)
        fuzz_require(table->entries[index].type == KVM_IRQ_ROUTING_MSI &&
                     !(table->entries[index].u.msi.data & BIT(15)));
    return 0;
}

REPLACE(ioctl, play_kvm);
int play_kvm(int fd, unsigned long request, ...)
{
    static uint8_t copy[_IOC_SIZEMASK];
    (void)fd;
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    errno = EINVAL;
    switch (request) {
    case KVM_GET_SUPPORTED_CPUID:
        memcpy(((struct cpuid_table *)argument)->entries, supported, sizeof supported);
        ((struct cpuid_table *)argument)->header.nent = ARRAY_LENGTH(supported);
        return 0;
    case KVM_SET_CPUID2:
        return take_cpuid(argument);
    case KVM_GET_MSRS:
    case KVM_SET_MSRS:
        return carry_registers(argument);
    case KVM_SET_GSI_ROUTING:
        return take_routes(argument);
    case KVM_GET_TSC_KHZ:
        return NATIVE_KILOHERTZ;
    case KVM_SET_TSC_KHZ:
        return can_scale || (uintptr_t)argument == NATIVE_KILOHERTZ ? 0 : -1;
    case KVM_SET_XSAVE:
        fuzz_require(!(((struct kvm_xsave *)argument)->region[512 / 4] & ~SAVE_COMPONENTS));
        break;
    }
    memcpy(copy, argument, _IOC_SIZE(request));
    return 0;
}

/* The data is exactly as large as the access, so that the sanitizer sees any excess. */
static void play_guest(struct machine *machine, struct wire_reader *input)
{
    for (;;) {
        bool port_space = wire_get_u8(input), write = wire_get_u8(input);
        uint32_t size = 1 + (wire_get_u8(input) - 1U) % sizeof(uint64_t);
        uint64_t address = wire_get_u64(input), value = wire_get_u64(input);
        if (input->failed)
            return;
        scoped_free void *data = allocate(size, 1);
        memcpy(data, &value, size);
        architecture_access(machine, port_space, address, data, size, write);
    }
}

static bool restore(struct wire_reader input)
{
    struct machine machine = {.config.vcpu_count = 1 + wire_get_u8(&input) % VCPU_LIMIT};
    can_scale = wire_get_u8(&input);
    for (size_t index = 0; index < VCPU_LIMIT; index++)
        machine.vcpus[index].machine = &machine;
    struct error error = {0};
    fuzz_succeeds(interrupts_create(&machine, &error));
    bool restored = architecture_restore(&machine, &input, &error);
    fuzz_require(restored || error.message[0]);
    tools_require_harmless(error.message, strlen(error.message));
    if (restored) {
        play_guest(&machine, &input);
        /* The table that it was shown goes into every later save. */
        scoped_writer struct wire_writer saved = {0};
        fuzz_succeeds(architecture_save(&machine, &saved, &error));
        free_pointer(&machine.processor);
        struct wire_reader again = wire_reader_of(saved.data, saved.size);
        fuzz_succeeds(architecture_restore(&machine, &again, &error) && wire_finished(&again));
    }
    free(machine.processor);
    free(machine.controller);
    return restored;
}

void fuzz_seed(struct fuzz_seeds *seeds)
{
    notation_add_seeds(seeds, "monitor/machine/x86_64/fuzz_state_x86_64", restore);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    notation_try(restore, data, size);
}
