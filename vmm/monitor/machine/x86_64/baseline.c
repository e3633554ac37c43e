#include "vmm/monitor/machine/x86_64/baseline.h"

#include <sys/param.h>

#include "vmm/monitor/machine/x86_64/features.h"
#include "vmm/monitor/machine/x86_64/layout.h"

/* What every x86-64 processor has, and what KVM gives on any. Steal time needs a host option. */
#define COMMON                                                                                     \
    "fpu de pse tsc msr pae cx8 apic sep pge cmov pat pse36 clflush mmx fxsr sse sse2 ht "         \
    "syscall nx lm x2apic tsc_deadline_timer hypervisor kvm_nop_io_delay kvm_clock "               \
    "kvm_stable_clock kvm_pv_eoi kvm_pv_unhalt kvm_pv_send_ipi"
#define V2 COMMON " cx16 lahf_lm popcnt sse3 ssse3 sse4_1 sse4_2"
/* The last five are not in the psABI's level, but servers of that level have them. */
#define V3                                                                                         \
    V2 " avx avx2 bmi1 bmi2 f16c fma abm movbe xsave x87_state sse_state avx_state "               \
       "aes pclmulqdq fsgsbase smep xsaveopt"
#define V4                                                                                         \
    V3 " avx512f avx512bw avx512cd avx512dq avx512vl avx512_mask_state avx512_upper_state "        \
       "avx512_extra_state"

enum {
    LEGACY_SAVE_AREA_SIZE = 576, /* x87, SSE and the header */
    LEAST_PHYSICAL_BITS = 36,
    LINEAR_BITS = 48,
};

/* Leaves only the components that the features left, and sizes the area for those. */
static void trim_save_area(struct cpuid_table *table)
{
    uint32_t components = cpuid_lookup(table, LEAF_SAVE_AREA, 0, EAX);
    uint32_t size = components ? LEGACY_SAVE_AREA_SIZE : 0;
    for (uint32_t index = 0; index < table->header.nent; index++) {
        struct kvm_cpuid_entry2 *entry = &table->entries[index];
        if (entry->function != LEAF_SAVE_AREA || entry->index < 2)
            continue;
        if (entry->index < 32 && (components & BIT(entry->index)))
            size = MAX(size, entry->ebx + entry->eax);
        else
            entry->eax = entry->ebx = entry->ecx = entry->edx = 0;
    }
    /* KVM itself keeps EBX, the size for what the guest has turned on. */
    uint32_t *largest = cpuid_find(table, LEAF_SAVE_AREA, 0, ECX);
    if (largest)
        *largest = size;
}

/* As few as reach all of its memory, so that no host that can hold it has fewer. */
static void trim_address_bits(struct cpuid_table *table, uint64_t memory_size)
{
    uint32_t physical = LEAST_PHYSICAL_BITS;
    while (UINT64_C(1) << physical < memory_size + DEVICE_HOLE_END - DEVICE_HOLE)
        physical++;
    uint32_t *bits = cpuid_find(table, EXTENDED(8), 0, EAX);
    if (bits)
        *bits = LINEAR_BITS << 8 | MIN(physical, *bits & 0xff);
}

bool baseline_impose(struct cpuid_table *table, enum cpu_baseline baseline, uint64_t memory_size,
                     struct error *error)
{
    static const char *const levels[CPU_BASELINE_COUNT] = {
        [CPU_BASELINE_X86_64_V2] = V2,
        [CPU_BASELINE_X86_64_V3] = V3,
        [CPU_BASELINE_X86_64_V4] = V4,
    };
    if (!cpu_baseline_hides_features(baseline))
        return true;
    scoped_text_list struct text_list missing = {0};
    features_keep_only(table, levels[baseline], &missing);
    if (missing.count > 0) {
        scoped_free char *names = features_join(&missing);
        return failure(error,
                       "this host's CPU is below the baseline %s, as it lacks %s; choose a lower "
                       "--cpu-baseline, or another host",
                       cpu_baseline_name(baseline), names);
    }
    trim_save_area(table);
    trim_address_bits(table, memory_size);
    return true;
}
