/* The bits of CPUID that stand for features, by name. */
#pragma once

#include "vmm/monitor/machine/x86_64/cpuid.h"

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
