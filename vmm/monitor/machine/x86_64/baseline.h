/* CPU baselines: one processor that every host of a level, and of one maker, can show a guest. */
#pragma once

#include "vmm/monitor/machine/x86_64/cpuid.h"

/*
 * Cuts what this host offers down to the baseline, for a guest with that much memory. Fails, with
 * the names of the missing features, on a host that is below it.
 */
bool baseline_impose(struct cpuid_table *table, enum cpu_baseline baseline, uint64_t memory_size,
                     struct error *error);
