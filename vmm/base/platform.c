#include "vmm/base/platform.h"

#include <strings.h>

#include "vmm/base/text.h"

const char *platform_architecture(void)
{
    return CORDON_PLATFORM;
}

bool platform_check_saved(const char *architecture, struct error *error)
{
    const char *other = text_equal(CORDON_PLATFORM, "amd64") ? "arm64" : "amd64";
    if (architecture && text_equal(architecture, other))
        return failure(error,
                       "it was saved on %s, and cannot run on this " CORDON_PLATFORM " host; "
                       "restore it on an %s host, and move its files with `cordon cp`",
                       other, other);
    return (architecture && text_equal(architecture, CORDON_PLATFORM)) ||
           failure(error, "it does not name an architecture that Cordon runs on");
}

const char *cpu_baseline_name(enum cpu_baseline baseline)
{
    static const char *const names[CPU_BASELINE_COUNT] = {"host", "host", "x86-64-v2", "x86-64-v3",
                                                          "x86-64-v4"};
    return names[baseline];
}

bool cpu_baseline_parse(const char *name, enum cpu_baseline *baseline, struct error *error)
{
    for (enum cpu_baseline known = CPU_BASELINE_HOST; known < CPU_BASELINE_COUNT; known++) {
        if (strcasecmp(name, cpu_baseline_name(known)) == 0) {
            *baseline = known;
            return true;
        }
    }
    return failure(error, "'%s' is not a CPU baseline; use host, x86-64-v2, x86-64-v3 or x86-64-v4",
                   name);
}

bool cpu_baseline_check(enum cpu_baseline baseline, struct error *error)
{
    return !cpu_baseline_hides_features(baseline) || text_equal(CORDON_PLATFORM, "amd64") ||
           failure(error,
                   "the CPU baseline %s is for x86-64, and arm64 has none, as KVM cannot imitate "
                   "another model there; use the baseline `host`",
                   cpu_baseline_name(baseline));
}
