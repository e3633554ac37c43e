/* A table of CPUID, and the bits in it that stand for features, by name. */
#pragma once

#include <linux/kvm.h>
#include <stdint.h>

#include "vmm/base/text.h"

#define BIT(position) (UINT32_C(1) << (position))
#define EXTENDED(leaf) (UINT32_C(0x80000000) + (leaf))
#define FEATURE_TRANSACTIONS BIT(11) /* RTM, in EBX of leaf 7 */

enum {
    CPUID_ENTRY_LIMIT = 256,
    LEAF_TOPOLOGY = 0xb,
    LEAF_SAVE_AREA = 0xd,
};

enum cpuid_register {
    EAX,
    EBX,
    ECX,
    EDX
};

struct cpuid_table {
    struct kvm_cpuid2 header;
    struct kvm_cpuid_entry2 entries[CPUID_ENTRY_LIMIT];
};

/* Where the table has no such leaf, these give NULL and 0. */
uint32_t *cpuid_find(struct cpuid_table *table, uint32_t leaf, uint32_t subleaf,
                     enum cpuid_register which);
uint32_t cpuid_lookup(const struct cpuid_table *table, uint32_t leaf, uint32_t subleaf,
                      enum cpuid_register which);

/* For a guest that boots: leaves only the features that are known to survive a save. */
void features_withhold(struct cpuid_table *table);

/* For a guest that is restored: clears those that `offered` lacks and that it can do without. */
void features_drop_dispensable(struct cpuid_table *saved, const struct cpuid_table *offered);

/* Adds the names of those that `wanted` has and `offered` lacks, mostly as in /proc/cpuinfo. */
void features_list_missing(const struct cpuid_table *wanted, const struct cpuid_table *offered,
                           struct text_list *missing);

/*
 * Clears all features but those in `names`, which are separated by spaces. Adds to `missing` those
 * of them that the table lacks.
 */
void features_keep_only(struct cpuid_table *table, const char *names, struct text_list *missing);

/* With commas between them. Allocated. */
char *features_join(const struct text_list *names);
