/* The processor that the guest is shown. */
#pragma once

#include "vmm/monitor/machine/architecture.h"
#include "vmm/monitor/machine/x86_64/features.h"

/*
 * The most that a saved guest may have: what KVM supports here, less what would turn on state that
 * a snapshot does not carry. One that boots is shown less, by features_withhold.
 */
bool cpuid_for_guest(const struct machine *machine, struct cpuid_table *table, struct error *error);

/* Gives each vCPU the table, with its own place in one package of single-threaded cores. */
bool cpuid_apply(const struct machine *machine, struct cpuid_table *table, struct error *error);

/* Whether a guest that was shown `saved` can run where `offered` is available. */
bool cpuid_check_compatible(const struct cpuid_table *saved, const struct cpuid_table *offered,
                            struct error *error);
