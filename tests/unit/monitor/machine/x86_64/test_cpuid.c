/* Which saved processors a restore accepts, and what a baseline leaves of a host's. */
#include "tests/unit/unit.h"

#include <asm/kvm_para.h>
#include <cpuid.h>
#include <string.h>

#include "vmm/base/units.h"
#include "vmm/monitor/machine/x86_64/baseline.h"

enum {
    INDEXED = KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
    VMX = 1 << 5,
    KEY_LOCKER = 1 << 23,
};

static const struct kvm_cpuid_entry2 host[] = {
    {.function = 0, .eax = 0xd, .ebx = 0x756e6547},
    {.function = 1, .eax = 0x806f8, .ecx = 3},
    {.function = 7, .flags = INDEXED, .ebx = 3},
    {.function = 7, .index = 1, .flags = INDEXED, .eax = 4},
    {.function = 0xb, .flags = INDEXED},
    {.function = 0xd, .flags = INDEXED, .eax = 7},
    {.function = 0xd, .index = 2, .flags = INDEXED, .ebx = 576},
    {.function = KVM_CPUID_SIGNATURE, .ebx = 0x4b4d564b},
};

/* The saved table is the host's with `entry` in front, where it hides any of the same leaf. */
static bool accepts(struct kvm_cpuid_entry2 entry, struct error *error)
{
    scoped_free struct cpuid_table *offered = allocate(1, sizeof *offered);
    scoped_free struct cpuid_table *saved = allocate(1, sizeof *saved);
    offered->header.nent = ARRAY_LENGTH(host);
    memcpy(offered->entries, host, sizeof host);
    saved->header.nent = ARRAY_LENGTH(host) + 1;
    saved->entries[0] = entry;
    memcpy(saved->entries + 1, host, sizeof host);
    return cpuid_check_compatible(saved, offered, error);
}

static void another_model_with_fewer_features_is_accepted(unused_state)
{
    struct error error;
    const struct kvm_cpuid_entry2 older = {.function = 1, .eax = 0x50657, .ecx = 1};
    assert_succeeds(accepts(older, &error));
}

static void whatever_this_host_would_not_offer_is_refused(unused_state)
{
    static const struct {
        struct kvm_cpuid_entry2 entry;
        const char *reason;
    } cases[] = {
        {{.function = 0, .ebx = 0x68747541}, "another maker's CPU, Auth"},
        {{.function = 1, .ecx = VMX}, "lacks: vmx;"},
        {{.function = 7, .index = 1, .flags = INDEXED, .eax = 9},
         "lacks: sha512, bit 3 of eax in CPUID 0x7.1;"},
        {{.function = 0x80000008, .ebx = 1}, "lacks: clzero;"},
        {{.function = 0xd, .index = 2, .flags = INDEXED, .ebx = 832}, "XSAVE layout"},
        {{.function = 0xa, .eax = 0x0802}, "leaf 0xa"},
        {{.function = 0x40000100}, "leaf 0x40000100"},
        {{.function = KVM_CPUID_SIGNATURE, .ebx = 0x7263694d}, "another hypervisor"},
        /* KVM takes the first entry of leaf 1, whatever its subleaf. */
        {{.function = 1, .index = 9, .flags = INDEXED, .ecx = VMX}, "subleaves"},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        struct error error;
        assert_false(accepts(cases[index].entry, &error));
        if (!strstr(error.message, cases[index].reason))
            fail_msg("case %zu: %s", index, error.message);
    }
}

/* A host with every feature there could be, and Intel's places for the registers. */
static struct cpuid_table *richest_host(void)
{
    const uint32_t all = UINT32_MAX;
    const struct kvm_cpuid_entry2 entries[] = {
        {.function = 1, .ecx = all, .edx = all},
        {.function = 7, .flags = INDEXED, .ebx = all, .ecx = all, .edx = all},
        {.function = 7, .index = 1, .flags = INDEXED, .eax = all, .edx = all},
        {.function = 0xd, .flags = INDEXED, .eax = 0x2e7, .ecx = 2696},
        {.function = 0xd, .index = 1, .flags = INDEXED, .eax = 0xf},
        {.function = 0xd, .index = 2, .flags = INDEXED, .eax = 256, .ebx = 576},
        {.function = 0xd, .index = 5, .flags = INDEXED, .eax = 64, .ebx = 1088},
        {.function = 0xd, .index = 6, .flags = INDEXED, .eax = 512, .ebx = 1152},
        {.function = 0xd, .index = 7, .flags = INDEXED, .eax = 1024, .ebx = 1664},
        {.function = 0xd, .index = 9, .flags = INDEXED, .eax = 8, .ebx = 2688},
        {.function = KVM_CPUID_FEATURES, .eax = all},
        {.function = 0x80000001, .ecx = all, .edx = all},
        {.function = 0x80000008, .eax = 57 << 8 | 52, .ebx = all},
    };
    struct cpuid_table *table = allocate(1, sizeof *table);
    table->header.nent = ARRAY_LENGTH(entries);
    memcpy(table->entries, entries, sizeof entries);
    return table;
}

/* The expected bits are by the compiler's names for them, which are not ours. */
static void each_level_leaves_exactly_its_features(unused_state)
{
    const uint32_t kvm = 1U << 21 | 1U << 24 | 1U << 31; /* x2APIC, deadline timer, hypervisor */
    const uint32_t v2 =
        bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B;
    const uint32_t v3 =
        v2 | bit_AVX | bit_F16C | bit_FMA | bit_MOVBE | bit_XSAVE | bit_AES | bit_PCLMUL;
    const uint32_t newer_v3 = bit_AVX2 | bit_BMI | bit_BMI2 | bit_FSGSBASE | 1U << 7; /* SMEP */
    const uint32_t newer_v4 =
        newer_v3 | bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
    const struct {
        enum cpu_baseline level;
        uint32_t leaf_1, leaf_7, extended, components, area_size;
    } cases[] = {
        {CPU_BASELINE_X86_64_V2, v2, 0, bit_LAHF_LM, 0, 0},
        {CPU_BASELINE_X86_64_V3, v3, newer_v3, bit_LAHF_LM | bit_LZCNT, 0x7, 832},
        {CPU_BASELINE_X86_64_V4, v3, newer_v4, bit_LAHF_LM | bit_LZCNT, 0xe7, 2688},
    };
    for (size_t index = 0; index < ARRAY_LENGTH(cases); index++) {
        scoped_free struct cpuid_table *table = richest_host();
        struct error error;
        assert_succeeds(baseline_impose(table, cases[index].level, GIBIBYTE, &error));
        assert_int_equal(cpuid_lookup(table, 1, 0, ECX), cases[index].leaf_1 | kvm);
        assert_int_equal(cpuid_lookup(table, 1, 0, EDX), 0x178bab7d);
        assert_int_equal(cpuid_lookup(table, 7, 0, EBX), cases[index].leaf_7);
        assert_int_equal(cpuid_lookup(table, 7, 0, ECX) | cpuid_lookup(table, 7, 1, EAX), 0);
        assert_int_equal(cpuid_lookup(table, 0x80000001, 0, ECX), cases[index].extended);
        assert_int_equal(cpuid_lookup(table, 0xd, 0, EAX), cases[index].components);
        assert_int_equal(cpuid_lookup(table, 0xd, 0, ECX), cases[index].area_size);
        assert_int_equal(cpuid_lookup(table, 0xd, 9, EBX), 0);
        assert_int_equal(cpuid_lookup(table, 0x80000008, 0, EAX), 48 << 8 | 36);
    }
}

static void address_bits_reach_all_memory(unused_state)
{
    scoped_free struct cpuid_table *table = richest_host();
    struct error error;
    assert_succeeds(baseline_impose(table, CPU_BASELINE_X86_64_V2, 64 * GIBIBYTE, &error));
    assert_int_equal(cpuid_lookup(table, 0x80000008, 0, EAX) & 0xff, 37);
}

static void a_host_of_a_lower_level_is_refused(unused_state)
{
    scoped_free struct cpuid_table *table = richest_host();
    struct error error;
    assert_succeeds(baseline_impose(table, CPU_BASELINE_X86_64_V3, GIBIBYTE, &error));
    assert_false(baseline_impose(table, CPU_BASELINE_X86_64_V4, GIBIBYTE, &error));
    assert_non_null(strstr(error.message, "lacks avx512f, avx512dq, avx512cd, avx512bw, avx512vl"));
}

static void a_new_guest_is_shown_nothing_that_needs_a_hidden_leaf(unused_state)
{
    const uint32_t amx_complex = 1 << 8, avx10 = 1 << 19, apx = 1 << 21, unassigned = 1U << 31;
    const uint32_t apx_state = 1 << 19, speculation = 0x3fU << 26 | 1 << 10;
    scoped_free struct cpuid_table *table = richest_host();
    *cpuid_find(table, 0xd, 0, EAX) |= apx_state;
    *cpuid_find(table, 7, 1, ECX) = UINT32_MAX;
    features_withhold(table);
    assert_int_equal(cpuid_lookup(table, 7, 1, EDX) & (amx_complex | avx10 | apx | unassigned), 0);
    assert_int_equal(cpuid_lookup(table, 7, 1, ECX), 0);
    assert_int_equal(cpuid_lookup(table, 7, 0, EBX) & (bit_HLE | bit_RTM | bit_SGX), 0);
    assert_int_equal(cpuid_lookup(table, 7, 0, ECX) & (bit_ENQCMD | KEY_LOCKER | bit_SHSTK), 0);
    assert_int_equal(cpuid_lookup(table, 7, 0, EDX) & (speculation | bit_PCONFIG), 0);
    assert_int_equal(cpuid_lookup(table, 0x80000008, 0, EBX), bit_CLZERO | 1 << 2 | bit_WBNOINVD);
    assert_int_equal(cpuid_lookup(table, 0xd, 0, EAX), 0x2e7);
    assert_true(cpuid_lookup(table, 7, 0, ECX) & bit_VAES);
    struct error error;
    assert_succeeds(baseline_impose(table, CPU_BASELINE_X86_64_V4, GIBIBYTE, &error));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_model_with_fewer_features_is_accepted),
        cmocka_unit_test(whatever_this_host_would_not_offer_is_refused),
        cmocka_unit_test(each_level_leaves_exactly_its_features),
        cmocka_unit_test(a_new_guest_is_shown_nothing_that_needs_a_hidden_leaf),
        cmocka_unit_test(address_bits_reach_all_memory),
        cmocka_unit_test(a_host_of_a_lower_level_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
