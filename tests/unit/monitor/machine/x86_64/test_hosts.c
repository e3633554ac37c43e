/* Saving and restoring between hosts that differ, each played by a stand-in for KVM. */
#include "tests/unit/unit.h"

#include <cpuid.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "vmm/monitor/machine/x86_64/cpuid.h"
#include "vmm/monitor/machine/x86_64/interrupts.h"
#include "vmm/monitor/machine/x86_64/layout.h"
#include "vmm/monitor/machine/x86_64/msr.h"

enum {
    INDEXED = KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
    CASCADE_LAKE = 0x50657,
    SKYLAKE = 0x50654,
    TSX_CTRL = 0x122,
    RTM_DISABLE = 1,
    PAT = 0x277,
};

struct host {
    uint32_t model, extensions;
    bool has_speculation_controls, has_tsx_control, lacks_level_3, refuses_pat;
};

/* The present host, and what its KVM has been told. */
static struct {
    struct host host;
    struct cpuid_table shown;
    uint64_t tsx_control;
    struct kvm_irq_routing_msi routes[KVM_IOAPIC_NUM_PINS];
    unsigned routings;
} kvm;

static void list_supported(struct cpuid_table *table)
{
    const uint32_t controls = kvm.host.has_speculation_controls ? UINT32_MAX : 0;
    const struct kvm_cpuid_entry2 entries[] = {
        {.function = 1, .eax = kvm.host.model},
        {.function = 4, .flags = INDEXED, .eax = 1 << 14 | 1 << 5 | 1},
        {.function = 4, .index = 1, .flags = INDEXED, .eax = 1 << 14 | 2 << 5 | 3},
        {.function = 4, .index = 2, .flags = INDEXED, .eax = kvm.host.lacks_level_3 ? 0 : 0x63},
        {.function = 7, .flags = INDEXED, .ebx = kvm.host.extensions, .edx = controls & 0xfc000400},
        {.function = 7, .index = 2, .flags = INDEXED, .edx = controls & 0x3f},
        {.function = 0x80000008, .ebx = controls & 0x5702d000},
    };
    memcpy(table->entries, entries, sizeof entries);
    table->header.nent = ARRAY_LENGTH(entries);
}

/* Like KVM, it stops at a register that it lacks, and says how many came before. */
static int carry_registers(struct msr_list *list, bool writes)
{
    for (uint32_t index = 0; index < list->header.nmsrs; index++) {
        struct kvm_msr_entry *entry = &list->entries[index];
        if (entry->index == TSX_CTRL ? !kvm.host.has_tsx_control
                                     : entry->index == PAT && kvm.host.refuses_pat)
            return (int)index;
        if (!writes)
            entry->data = entry->index == TSX_CTRL ? kvm.tsx_control : 6;
        else if (entry->index == TSX_CTRL)
            kvm.tsx_control = entry->data;
    }
    return (int)list->header.nmsrs;
}

static void take_routes(const struct kvm_irq_routing *table)
{
    memset(kvm.routes, 0, sizeof kvm.routes);
    for (uint32_t index = 0; index < table->nr; index++)
        kvm.routes[table->entries[index].gsi] = table->entries[index].u.msi;
    kvm.routings++;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int ioctl(__attribute__((unused)) int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (request == KVM_GET_MSRS || request == KVM_SET_MSRS)
        return carry_registers(argument, request == KVM_SET_MSRS);
    if (request == KVM_GET_SUPPORTED_CPUID)
        list_supported(argument);
    if (request == KVM_SET_GSI_ROUTING)
        take_routes(argument);
    if (request == KVM_SET_CPUID2) {
        kvm.shown = *(struct cpuid_table *)argument;
        kvm.tsx_control = cpuid_lookup(&kvm.shown, 7, 0, EBX) & bit_RTM ? 0 : RTM_DISABLE;
    }
    return request == KVM_GET_TSC_KHZ ? 2000000 : 0;
}

static struct machine machine;

static int leave_host(unused_state)
{
    free_pointer(&machine.processor);
    free_pointer(&machine.controller);
    return 0;
}

static void enter_host(struct host host)
{
    struct error error;
    leave_host(NULL);
    memset(&kvm, 0, sizeof kvm);
    kvm.host = host;
    machine = (struct machine){.config.vcpu_count = 1, .vcpus[0].machine = &machine};
    assert_succeeds(interrupts_create(&machine, &error));
}

/* With all that the host offers, as release 0.1.0 did. */
static void boot_on(struct host host)
{
    struct error error;
    enter_host(host);
    machine.processor = allocate(1, sizeof(struct cpuid_table));
    assert_succeeds(cpuid_for_guest(&machine, machine.processor, &error) &&
                    cpuid_apply(&machine, machine.processor, &error));
}

static bool move_to(struct host host, struct error *error)
{
    scoped_writer struct wire_writer saved = {0};
    assert_true(architecture_save(&machine, &saved, error));
    enter_host(host);
    struct wire_reader state = wire_reader_of(saved.data, saved.size);
    return architecture_restore(&machine, &state, error) && wire_finished(&state);
}

static void a_hosts_own_tsx_control_is_neither_saved_nor_restored(unused_state)
{
    struct error error;
    struct msr_list list;
    boot_on((struct host){CASCADE_LAKE, .has_tsx_control = true});
    assert_succeeds(msr_read_state(machine.vcpus, &list, &error));
    for (uint32_t index = 0; index < list.header.nmsrs; index++)
        assert_int_not_equal(list.entries[index].index, TSX_CTRL);

    /* Release 0.1.0 saved it: as zero where TSX is off, which here would turn it on. */
    list = (struct msr_list){.header.nmsrs = 1, .entries = {{.index = TSX_CTRL}}};
    assert_succeeds(msr_write(machine.vcpus, &list, &error));
    assert_int_equal(kvm.tsx_control, RTM_DISABLE);
    assert_succeeds(move_to((struct host){.model = SKYLAKE}, &error));
    list.entries[0].data = RTM_DISABLE;
    assert_succeeds(msr_write(machine.vcpus, &list, &error));
}

static void a_guest_with_tsx_keeps_its_control_where_there_is_one(unused_state)
{
    struct error error;
    const struct host host = {CASCADE_LAKE, bit_RTM, .has_tsx_control = true};
    boot_on(host);
    kvm.tsx_control = 3;
    assert_succeeds(move_to(host, &error));
    assert_int_equal(kvm.tsx_control, 3);
    assert_succeeds(move_to((struct host){.model = SKYLAKE, .extensions = bit_RTM}, &error));
    assert_false(move_to((struct host){SKYLAKE, bit_RTM, .refuses_pat = true}, &error));
    assert_non_null(strstr(error.message, "MSR 0x277"));
}

static void an_update_that_takes_away_speculation_controls_and_tsx_strands_nothing(unused_state)
{
    struct error error;
    boot_on(
        (struct host){CASCADE_LAKE, bit_AVX2 | bit_HLE | bit_RTM, true, .has_tsx_control = true});
    assert_int_not_equal(cpuid_lookup(&kvm.shown, 7, 0, EDX), 0);
    assert_succeeds(move_to((struct host){.model = CASCADE_LAKE, .extensions = bit_AVX2}, &error));
    assert_int_equal(cpuid_lookup(&kvm.shown, 7, 0, EBX), bit_AVX2);
    assert_int_equal(cpuid_lookup(&kvm.shown, 7, 0, EDX) | cpuid_lookup(&kvm.shown, 7, 2, EDX), 0);
    assert_int_equal(cpuid_lookup(&kvm.shown, 0x80000008, 0, EBX), 0);
}

static void what_a_program_may_be_using_is_still_required(unused_state)
{
    struct error error;
    boot_on(
        (struct host){CASCADE_LAKE, bit_AVX2 | bit_HLE | bit_RTM, true, .has_tsx_control = true});
    assert_false(move_to((struct host){.model = SKYLAKE}, &error));
    assert_non_null(strstr(error.message, "lacks: avx2, rtm;"));
}

static uint32_t sharers_of(uint32_t cache)
{
    return (cpuid_lookup(&kvm.shown, 4, cache, EAX) >> 14 & 0xfff) + 1;
}

static void all_vcpus_share_the_last_cache_and_no_other(unused_state)
{
    boot_on((struct host){.model = SKYLAKE});
    assert_true(sharers_of(0) == 1 && sharers_of(1) == 1 && sharers_of(2) == MACHINE_VCPU_LIMIT);
    boot_on((struct host){SKYLAKE, .lacks_level_3 = true});
    assert_true(sharers_of(0) == 1 && sharers_of(1) == MACHINE_VCPU_LIMIT);
}

static uint32_t access_register(uint32_t number, uint32_t value, bool write)
{
    assert_true(architecture_access(&machine, false, IO_APIC_ADDRESS, &number, 4, true));
    assert_true(architecture_access(&machine, false, IO_APIC_ADDRESS + 0x10, &value, 4, write));
    return value;
}

static void a_line_is_routed_while_it_is_unmasked_and_after_a_restore(unused_state)
{
    enum {
        LOW = 0x10 + 2 * 5,
        MASKED = 1 << 16,
        LOGICAL_AND_LEVEL = 1 << 11 | 1 << 15
    };
    struct error error;
    boot_on((struct host){.model = SKYLAKE});
    assert_int_equal(access_register(1, 0, false), 0x170011);
    access_register(LOW + 1, 3 << 24, true);
    access_register(LOW, MASKED | 0x31, true);
    for (uint32_t beyond = 0x40; beyond <= 0xff; beyond++)
        assert_int_equal(access_register(beyond, access_register(beyond, 0, true), false), ~0U);
    assert_int_equal(kvm.routings, 0);

    access_register(LOW, 0x31, true);
    assert_succeeds(move_to(kvm.host, &error));
    assert_true(kvm.routes[5].address_lo == 0xfee03000 && kvm.routes[5].data == 0x31);
    assert_int_equal(access_register(LOW + 1, 0, false), 3 << 24);
    access_register(LOW, LOGICAL_AND_LEVEL | 0x132, true);
    assert_true(kvm.routes[5].address_lo == 0xfee03004 && kvm.routes[5].data == 0x132);
    access_register(LOW, MASKED, true);
    assert_int_equal(kvm.routes[5].address_lo, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hosts_own_tsx_control_is_neither_saved_nor_restored),
        cmocka_unit_test(a_guest_with_tsx_keeps_its_control_where_there_is_one),
        cmocka_unit_test(an_update_that_takes_away_speculation_controls_and_tsx_strands_nothing),
        cmocka_unit_test(what_a_program_may_be_using_is_still_required),
        cmocka_unit_test(all_vcpus_share_the_last_cache_and_no_other),
        cmocka_unit_test(a_line_is_routed_while_it_is_unmasked_and_after_a_restore),
    };
    return cmocka_run_group_tests(tests, NULL, leave_host);
}
