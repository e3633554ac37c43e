#include "vmm/monitor/machine/x86_64/cpuid.h"

#include <asm/kvm_para.h>
#include <sys/param.h>

enum {
    CORE_BITS = 5
};

_Static_assert(MACHINE_VCPU_LIMIT == 1 << CORE_BITS, "every vCPU fits in one package");

static bool is_shown(uint32_t leaf)
{
    /* Not the performance counters (0xa), power management (0x80000007) or AMD-V (0x8000000a). */
    static const uint32_t leaves[] = {
        0,
        1,
        2,
        4,
        6,
        7,
        LEAF_SAVE_AREA,
        KVM_CPUID_SIGNATURE,
        KVM_CPUID_FEATURES,
        EXTENDED(0),
        EXTENDED(1),
        EXTENDED(2),
        EXTENDED(3),
        EXTENDED(4),
        EXTENDED(5),
        EXTENDED(6),
        EXTENDED(8),
    };
    for (size_t index = 0; index < ARRAY_LENGTH(leaves); index++) {
        if (leaves[index] == leaf)
            return true;
    }
    return false;
}

static void filter_entry(struct kvm_cpuid_entry2 *entry)
{
    /* Without asynchronous page faults, which a snapshot could catch half-way. */
    const uint32_t paravirtual =
        BIT(KVM_FEATURE_CLOCKSOURCE2) | BIT(KVM_FEATURE_CLOCKSOURCE_STABLE_BIT) |
        BIT(KVM_FEATURE_NOP_IO_DELAY) | BIT(KVM_FEATURE_STEAL_TIME) | BIT(KVM_FEATURE_PV_EOI) |
        BIT(KVM_FEATURE_PV_TLB_FLUSH) | BIT(KVM_FEATURE_PV_SEND_IPI) |
        BIT(KVM_FEATURE_PV_SCHED_YIELD) | BIT(KVM_FEATURE_PV_UNHALT);
    if (entry->function == 0) {
        entry->eax = MIN(entry->eax, LEAF_SAVE_AREA);
    } else if (entry->function == 1) {
        entry->ecx &= ~(BIT(2) | BIT(3) | BIT(4) | BIT(5) | BIT(15)); /* debug, MWAIT, VT-x, PMU */
        entry->ecx |= BIT(24) | BIT(31);                       /* TSC deadline timer, hypervisor */
        entry->edx &= ~(BIT(7) | BIT(12) | BIT(14) | BIT(21)); /* machine checks, MTRRs, debug */
        entry->edx |= BIT(28);                                 /* a package has several cores */
    } else if (entry->function == 7 && entry->index == 0) {
        entry->eax = MIN(entry->eax, 1);
        entry->ebx &= ~(BIT(2) | BIT(14) | BIT(25)); /* SGX, MPX, processor trace */
        entry->ecx &= ~(BIT(5) | BIT(7) | BIT(30));  /* UMWAIT, shadow stacks, SGX */
        entry->edx &= ~(BIT(19) | BIT(20) | BIT(22) | BIT(24) | BIT(25)); /* LBR, IBT, AMX */
    } else if (entry->function == 7 && entry->index == 1) {
        entry->eax &= ~(BIT(17) | BIT(21)); /* FRED, AMX */
    } else if (entry->function == LEAF_SAVE_AREA && entry->index == 0) {
        entry->eax &= ~(BIT(3) | BIT(4) | BIT(17) | BIT(18)); /* the registers of MPX and AMX */
    } else if (entry->function == LEAF_SAVE_AREA && entry->index == 1) {
        entry->eax &= ~BIT(4); /* XFD, which only AMX uses */
        entry->ecx = 0;        /* supervisor state, such as shadow stacks */
    } else if (entry->function == KVM_CPUID_FEATURES) {
        entry->eax &= paravirtual;
        entry->edx = 0;
    } else if (entry->function == EXTENDED(0)) {
        entry->eax = MIN(entry->eax, EXTENDED(8));
    } else if (entry->function == EXTENDED(1)) {
        entry->ecx &= ~(BIT(2) | BIT(22) | BIT(23)); /* AMD-V, topology extensions, PMU */
        entry->edx &= ~(BIT(7) | BIT(12) | BIT(14)); /* as in leaf 1 */
    }
}

bool cpuid_for_guest(const struct machine *machine, struct cpuid_table *table, struct error *error)
{
    enum {
        TOPOLOGY_LEVELS = 3
    };
    table->header.nent = CPUID_ENTRY_LIMIT - TOPOLOGY_LEVELS;
    if (!kvm_call(machine->kvm_fd, KVM_GET_SUPPORTED_CPUID, table, error))
        return false;
    uint32_t kept = 0;
    for (uint32_t index = 0; index < table->header.nent; index++) {
        if (is_shown(table->entries[index].function)) {
            table->entries[kept] = table->entries[index];
            filter_entry(&table->entries[kept++]);
        }
    }
    for (uint32_t level = 0; level < TOPOLOGY_LEVELS; level++)
        table->entries[kept++] = (struct kvm_cpuid_entry2){
            .function = LEAF_TOPOLOGY,
            .index = level,
            .flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
        };
    table->header.nent = kept;
    return true;
}

static uint32_t cache_level(const struct kvm_cpuid_entry2 *entry)
{
    return entry->function == 4 && (entry->eax & 0x1f) != 0 ? entry->eax >> 5 & 7 : 0;
}

/*
 * Linux looks for an idle CPU only among those that share a cache of level 3, or else of level 2.
 * On AMD, without the topology extensions, it takes the whole package for those.
 */
static uint32_t first_shared_level(const struct cpuid_table *table)
{
    for (uint32_t index = 0; index < table->header.nent; index++) {
        if (cache_level(&table->entries[index]) == 3)
            return 3;
    }
    return 2;
}

static void place_in_package(struct kvm_cpuid_entry2 *entry, uint32_t shared_level, uint32_t vcpu,
                             uint32_t vcpu_count)
{
    const uint32_t last_core = MACHINE_VCPU_LIMIT - 1;
    if (entry->function == 1) {
        entry->ebx = (entry->ebx & 0xffff) | MACHINE_VCPU_LIMIT << 16 | vcpu << 24;
    } else if (cache_level(entry) > 0) {
        bool shared = cache_level(entry) >= shared_level;
        entry->eax = (entry->eax & 0x3fff) | (shared ? last_core << 14 : 0) | last_core << 26;
    } else if (entry->function == LEAF_TOPOLOGY) {
        bool cores = entry->index == 1;
        entry->eax = cores ? CORE_BITS : 0;
        entry->ebx = cores ? vcpu_count : entry->index == 0;
        entry->ecx = entry->index | (entry->index < 2 ? (entry->index + 1) << 8 : 0);
        entry->edx = vcpu;
    } else if (entry->function == EXTENDED(8)) {
        entry->ecx = CORE_BITS << 12 | (vcpu_count - 1);
    }
}

bool cpuid_apply(const struct machine *machine, struct cpuid_table *table, struct error *error)
{
    uint32_t shared_level = first_shared_level(table);
    for (uint32_t vcpu = 0; vcpu < machine->config.vcpu_count; vcpu++) {
        for (uint32_t index = 0; index < table->header.nent; index++)
            place_in_package(&table->entries[index], shared_level, vcpu,
                             machine->config.vcpu_count);
        if (!kvm_call(machine->vcpus[vcpu].fd, KVM_SET_CPUID2, table, error))
            return false;
    }
    return true;
}

/* KVM turns on whole subsystems, such as the PMU or Hyper-V's interface, by their leaves alone. */
static bool check_leaves(const struct cpuid_table *saved, const struct cpuid_table *offered,
                         struct error *error)
{
    for (uint32_t index = 0; index < saved->header.nent; index++) {
        uint32_t leaf = saved->entries[index].function;
        if (!is_shown(leaf) && leaf != LEAF_TOPOLOGY)
            return failure(error, "the saved CPUID has leaf %#x, which no guest is shown", leaf);
        /* Or else KVM could act on an entry that cpuid_find passes over. */
        bool indexed = leaf == 4 || leaf == 7 || leaf == LEAF_TOPOLOGY || leaf == LEAF_SAVE_AREA;
        if (!indexed && (saved->entries[index].flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX))
            return failure(error, "the saved CPUID gives subleaves to leaf %#x", leaf);
    }
    for (enum cpuid_register which = EBX; which <= EDX; which++) {
        if (cpuid_lookup(saved, KVM_CPUID_SIGNATURE, 0, which) !=
            cpuid_lookup(offered, KVM_CPUID_SIGNATURE, 0, which))
            return failure(error, "the saved CPUID names another hypervisor");
    }
    return true;
}

/* As GenuineIntel or AuthenticAMD. Allocated. */
static char *maker_of(const struct cpuid_table *table)
{
    const uint32_t letters[] = {cpuid_lookup(table, 0, 0, EBX), cpuid_lookup(table, 0, 0, EDX),
                                cpuid_lookup(table, 0, 0, ECX)};
    return text_printable(letters, sizeof letters, false);
}

bool cpuid_check_compatible(const struct cpuid_table *saved, const struct cpuid_table *offered,
                            struct error *error)
{
    const char *remedy = "restore it on the kind of machine that saved it";
    /* A kernel chooses its way of calling the hypervisor, and much else, by the maker. */
    if (cpuid_lookup(saved, 0, 0, EBX) != cpuid_lookup(offered, 0, 0, EBX)) {
        scoped_free char *theirs = maker_of(saved);
        scoped_free char *ours = maker_of(offered);
        return failure(error, "it was saved on another maker's CPU, %s, and this is %s; %s", theirs,
                       ours, remedy);
    }
    scoped_text_list struct text_list missing = {0};
    features_list_missing(saved, offered, &missing);
    if (missing.count > 0) {
        scoped_free char *names = features_join(&missing);
        return failure(error,
                       "it was saved on a CPU with features that this one lacks: %.1200s; %s, or "
                       "make it again with a --cpu-baseline that both meet",
                       names, remedy);
    }
    /* The guest's memory holds registers in the layout of the CPU that it ran on. */
    for (uint32_t component = 2; component < 32; component++) {
        if ((cpuid_lookup(saved, LEAF_SAVE_AREA, 0, EAX) & BIT(component)) &&
            cpuid_lookup(saved, LEAF_SAVE_AREA, component, EBX) !=
                cpuid_lookup(offered, LEAF_SAVE_AREA, component, EBX))
            return failure(error, "it was saved on a CPU with another XSAVE layout; %s", remedy);
    }
    return check_leaves(saved, offered, error);
}
