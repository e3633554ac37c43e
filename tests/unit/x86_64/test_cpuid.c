/* Which saved processors a restore accepts. */
#include "tests/unit/unit.h"

#include <asm/kvm_para.h>
#include <string.h>

#include "vmm/machine/x86_64/cpuid.h"

enum {
    INDEXED = KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
    VMX = 1 << 5,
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
        {{.function = 0, .ebx = 0x68747541}, "another maker"},
        {{.function = 1, .ecx = VMX}, "CPUID 0x1.0, ecx bits 0x20"},
        {{.function = 7, .index = 1, .flags = INDEXED, .eax = 1}, "CPUID 0x7.1, eax bits 0x1"},
        {{.function = 0x80000008, .ebx = 1 << 24}, "CPUID 0x80000008.0, ebx"},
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_model_with_fewer_features_is_accepted),
        cmocka_unit_test(whatever_this_host_would_not_offer_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
