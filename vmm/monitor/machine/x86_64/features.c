#include "vmm/monitor/machine/x86_64/features.h"

#include <asm/kvm_para.h>
#include <string.h>

#include "vmm/base/cleanup.h"

/*
 * One register of one leaf. Its names are for bit 0 upwards, eight to a line. A guest that boots is
 * shown only those without a mark, so what a later KVM adds stays hidden until it is listed here.
 *
 *   -  Withheld: it needs a leaf that is hidden or state that is not saved, or it has no name yet.
 *   ~  Withheld, and a guest that an earlier release showed it to can do without it. Most of these
 *      are speculation controls, which come and go with the host's kernel and microcode, and which
 *      a guest's kernel never uses as it is built without mitigations.
 */
struct feature_word {
    uint32_t leaf, subleaf;
    enum cpuid_register which;
    const char *names;
};

// clang-format off
static const struct feature_word words[] = {
    {1, 0, ECX,
     "sse3 pclmulqdq -dtes64 -monitor -ds_cpl -vmx -smx -est "
     "-tm2 ssse3 -cid -sdbg fma cx16 -xtpr -pdcm "
     "- pcid -dca sse4_1 sse4_2 x2apic movbe popcnt "
     "tsc_deadline_timer aes xsave osxsave avx f16c rdrand hypervisor"},
    {1, 0, EDX,
     "fpu vme de pse tsc msr pae -mce "
     "cx8 apic - sep -mtrr pge -mca cmov "
     "pat pse36 -pn clflush - -dts -acpi mmx "
     "fxsr sse sse2 ss ht -tm -ia64 -pbe"},
    /* Updates turn TSX off, as the guest's kernel does where it can. Any CPU ignores HLE's prefixes. */
    {7, 0, EBX,
     "fsgsbase tsc_adjust -sgx bmi1 ~hle avx2 fdp_excptn_only smep "
     "bmi2 erms invpcid -rtm -cqm zero_fcs_fds -mpx -rdt_a "
     "avx512f avx512dq rdseed adx smap avx512ifma -pcommit clflushopt "
     "clwb -intel_pt avx512pf avx512er avx512cd sha_ni avx512bw avx512vl"},
    {7, 0, ECX,
     "- avx512vbmi umip pku ospke -waitpkg avx512_vbmi2 -shstk "
     "gfni vaes vpclmulqdq avx512_vnni avx512_bitalg -tme avx512_vpopcntdq - "
     "la57 - - - - - rdpid - "
     "~bus_lock_detect cldemote - movdiri movdir64b -enqcmd -sgx_lc -pks"},
    {7, 0, EDX,
     "- - avx512_4vnniw avx512_4fmaps fsrm - - - "
     "avx512_vp2intersect ~srbds_ctrl ~md_clear ~rtm_always_abort - ~tsx_force_abort serialize -hybrid_cpu "
     "~tsxldtrk - -pconfig -arch_lbr -ibt - -amx_bf16 avx512_fp16 "
     "-amx_tile -amx_int8 ~spec_ctrl ~intel_stibp ~flush_l1d ~arch_capabilities ~core_capabilities ~spec_ctrl_ssbd"},
    {7, 1, EAX,
     "sha512 sm3 sm4 - avx_vnni avx512_bf16 - cmpccxadd "
     "- - fzrm fsrs fsrc - - - "
     "- -fred lkgs wrmsrns - -amx_fp16 - avx_ifma "
     "- - lam"},
    {7, 1, EBX,
     "-"},
    {7, 1, ECX,
     "- - - - - ~msr_imm"},
    /* Without its leaf, AVX10 offers nothing that the bits of AVX-512 do not. */
    {7, 1, EDX,
     "- - - - avx_vnni_int8 avx_ne_convert - - "
     "~amx_complex - avx_vnni_int16 - - - prefetchiti - "
     "- - - ~avx10 - -apx"},
    {7, 2, EDX,
     "~intel_psfd ~ipred_ctrl ~rrsba_ctrl ~ddpd_u ~bhi_ctrl ~mcdt_no"},
    {LEAF_SAVE_AREA, 0, EAX,
     "x87_state sse_state avx_state - - avx512_mask_state avx512_upper_state avx512_extra_state "
     "- pku_state"},
    {LEAF_SAVE_AREA, 0, EDX,
     "-"},
    {LEAF_SAVE_AREA, 1, EAX,
     "xsaveopt xsavec xgetbv1 xsaves -xfd"},
    {LEAF_SAVE_AREA, 1, ECX,
     "-"},
    {KVM_CPUID_FEATURES, 0, EAX,
     "- kvm_nop_io_delay - kvm_clock - kvm_steal_time kvm_pv_eoi kvm_pv_unhalt "
     "- kvm_pv_tlb_flush - kvm_pv_send_ipi - kvm_pv_sched_yield - - "
     "- - - - - - - - "
     "kvm_stable_clock"},
    {EXTENDED(1), 0, ECX,
     "lahf_lm cmp_legacy -svm -extapic cr8_legacy abm sse4a misalignsse "
     "3dnowprefetch osvw -ibs xop -skinit -wdt - -lwp "
     "fma4 -tce - -nodeid_msr - tbm -topoext -perfctr_core"},
    {EXTENDED(1), 0, EDX,
     "- - - - - - - - "
     "- - - syscall - - - - "
     "- - - - nx - mmxext - "
     "- fxsr_opt pdpe1gb rdtscp - lm 3dnowext 3dnow"},
    {EXTENDED(8), 0, EBX,
     "clzero -irperf xsaveerptr - -rdpru - - - "
     "- wbnoinvd - - ~amd_ibpb - ~amd_ibrs ~amd_stibp "
     "~amd_ibrs_always_on ~amd_stibp_always_on ~amd_ibrs_preferred ~amd_ibrs_same_mode - - - - "
     "~amd_ssbd ~virt_ssbd ~amd_ssb_no - ~amd_psfd ~btc_no ~amd_ibpb_ret"},
};
// clang-format on

uint32_t *cpuid_find(struct cpuid_table *table, uint32_t leaf, uint32_t subleaf,
                     enum cpuid_register which)
{
    for (uint32_t index = 0; index < table->header.nent; index++) {
        struct kvm_cpuid_entry2 *entry = &table->entries[index];
        bool indexed = entry->flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX;
        if (entry->function == leaf && (!indexed || entry->index == subleaf))
            return (uint32_t *[]){&entry->eax, &entry->ebx, &entry->ecx, &entry->edx}[which];
    }
    return NULL;
}

uint32_t cpuid_lookup(const struct cpuid_table *table, uint32_t leaf, uint32_t subleaf,
                      enum cpuid_register which)
{
    const uint32_t *value = cpuid_find((struct cpuid_table *)table, leaf, subleaf, which);
    return value ? *value : 0;
}

static const char *next_name(const char *name)
{
    name += strcspn(name, " ");
    return name + (*name == ' ');
}

/* A bit without a name is known by its place. Allocated. */
static char *name_of(const struct feature_word *word, unsigned bit)
{
    const char *name = word->names;
    for (unsigned skipped = 0; skipped < bit; skipped++)
        name = next_name(name);
    name += strspn(name, "-~");
    if (*name && *name != ' ')
        return text_format("%.*s", (int)strcspn(name, " "), name);
    return text_format("bit %u of e%cx in CPUID %#x.%u", bit, 'a' + word->which, word->leaf,
                       word->subleaf);
}

static uint32_t bits_marked(const struct feature_word *word, char mark)
{
    uint32_t bits = 0;
    const char *name = word->names;
    for (unsigned bit = 0; bit < 32; bit++, name = next_name(name))
        bits |= (*name ?: '-') == mark ? BIT(bit) : 0;
    return bits;
}

void features_withhold(struct cpuid_table *table)
{
    for (const struct feature_word *word = words; word < words + ARRAY_LENGTH(words); word++) {
        uint32_t *value = cpuid_find(table, word->leaf, word->subleaf, word->which);
        if (value)
            *value &= ~(bits_marked(word, '-') | bits_marked(word, '~'));
    }
}

void features_drop_dispensable(struct cpuid_table *saved, const struct cpuid_table *offered)
{
    for (const struct feature_word *word = words; word < words + ARRAY_LENGTH(words); word++) {
        uint32_t *value = cpuid_find(saved, word->leaf, word->subleaf, word->which);
        uint32_t lacking =
            value ? *value & ~cpuid_lookup(offered, word->leaf, word->subleaf, word->which) : 0;
        if (lacking)
            *value &= ~(lacking & bits_marked(word, '~'));
    }
    /* On the same model an update has turned it off, so a transaction aborts, as any may. */
    uint32_t *extensions = cpuid_find(saved, 7, 0, EBX);
    if (extensions && cpuid_lookup(saved, 1, 0, EAX) == cpuid_lookup(offered, 1, 0, EAX))
        *extensions &= cpuid_lookup(offered, 7, 0, EBX) | ~FEATURE_TRANSACTIONS;
}

static void add_names(const struct feature_word *word, uint32_t bits, struct text_list *names)
{
    for (unsigned bit = 0; bit < 32; bit++) {
        if (bits & BIT(bit))
            text_list_take(names, name_of(word, bit));
    }
}

void features_list_missing(const struct cpuid_table *wanted, const struct cpuid_table *offered,
                           struct text_list *missing)
{
    for (const struct feature_word *word = words; word < words + ARRAY_LENGTH(words); word++)
        add_names(word,
                  cpuid_lookup(wanted, word->leaf, word->subleaf, word->which) &
                      ~cpuid_lookup(offered, word->leaf, word->subleaf, word->which),
                  missing);
}

static uint32_t bits_named(const struct feature_word *word, const char *names)
{
    scoped_free char *enclosed = text_format(" %s ", names);
    uint32_t bits = 0;
    for (unsigned bit = 0; bit < 32; bit++) {
        scoped_free char *name = name_of(word, bit);
        scoped_free char *whole = text_format(" %s ", name);
        bits |= strstr(enclosed, whole) ? BIT(bit) : 0;
    }
    return bits;
}

void features_keep_only(struct cpuid_table *table, const char *names, struct text_list *missing)
{
    for (const struct feature_word *word = words; word < words + ARRAY_LENGTH(words); word++) {
        uint32_t kept = bits_named(word, names);
        uint32_t *value = cpuid_find(table, word->leaf, word->subleaf, word->which);
        add_names(word, kept & ~(value ? *value : 0), missing);
        if (value)
            *value &= kept;
    }
}

char *features_join(const struct text_list *names)
{
    char *joined = text_copy("");
    for (size_t index = 0; index < names->count; index++)
        text_append(&joined, "%s%s", index ? ", " : "", names->items[index]);
    return joined;
}
