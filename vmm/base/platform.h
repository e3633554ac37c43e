/* The architecture that this Cordon was built for, which is also that of all its guests. */
#pragma once

#include "vmm/base/error.h"

/* "amd64" or "arm64", as image registries and Debian name them. */
const char *platform_architecture(void);

/* Fails, with the remedy, if a machine saved on `architecture` (untrusted, or NULL) is foreign. */
bool platform_check_saved(const char *architecture, struct error *error);

/* Which of the host's processor features a guest is shown: all, or those of one psABI level. */
enum cpu_baseline {
    CPU_BASELINE_UNSET, /* in a pool's shape, left to the policy; elsewhere the same as the next */
    CPU_BASELINE_HOST,
    CPU_BASELINE_X86_64_V2,
    CPU_BASELINE_X86_64_V3,
    CPU_BASELINE_X86_64_V4,
    CPU_BASELINE_COUNT
};

static inline bool cpu_baseline_hides_features(enum cpu_baseline baseline)
{
    return baseline > CPU_BASELINE_HOST;
}

const char *cpu_baseline_name(enum cpu_baseline baseline);
bool cpu_baseline_parse(const char *name, enum cpu_baseline *baseline, struct error *error);

/* Fails, with the remedy, if it is not for this architecture. */
bool cpu_baseline_check(enum cpu_baseline baseline, struct error *error);

enum {
    MACHINE_VCPU_LIMIT = 32
};
