/* The processor that the guest is shown. */
#pragma once

#include "vmm/monitor/machine/architecture.h"

#define BIT(position) (UINT32_C(1) << (position))
#define EXTENDED(leaf) (UINT32_C(0x80000000) + (leaf))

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

/* What KVM supports here, less whatever has state that a snapshot does not carry. */
bool cpuid_for_guest(const struct machine *machine, struct cpuid_table *table, struct error *error);

/* Gives each vCPU the table, with its own place in one package of single-threaded cores. */
bool cpuid_apply(const struct machine *machine, struct cpuid_table *table, struct error *error);

/* Whether a guest that was shown `saved` can run where `offered` is available. */
bool cpuid_check_compatible(const struct cpuid_table *saved, const struct cpuid_table *offered,
                            struct error *error);
