#include "vmm/jail/weakness.h"

#include <stdio.h>
#include <stdlib.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/path.h"
#include "vmm/jail/landlock.h"

static bool holds(const char *directory, const char *path)
{
    scoped_free char *outer = realpath(directory, NULL);
    scoped_free char *inner = realpath(path, NULL);
    return outer && inner && path_is_within(inner + 1, outer + 1);
}

/* Landlock cannot leave a part of a grant out. Cordon's programs are no secret, though. */
static const char *find_uncovered(const struct jail_plan *plan)
{
    for (size_t index = 0; index < plan->grant_count; index++) {
        const struct jail_grant *grant = &plan->grants[index];
        for (size_t mask = 0; !grant->unmasked && mask < plan->masked.count; mask++) {
            const char *masked = plan->masked.items[mask];
            if (holds(grant->source, masked) &&
                (grant->access != JAIL_READ || !holds(masked, "/proc/self/exe")))
                return masked;
        }
    }
    return NULL;
}

static char *describe(const struct jail_plan *plan, const struct jail_report *report)
{
    if (jail_report_has(report, JAIL_NAMESPACES))
        return NULL;
    if (!jail_report_has(report, JAIL_SECCOMP))
        return text_copy("change your files and use your sockets, as there is no seccomp either");
    /* Its filter lets it name no file. */
    if (plan->profile == JAIL_PROXY)
        return NULL;
    if (!jail_report_has(report, JAIL_LANDLOCK))
        return text_copy("read and write all your files, as there is no Landlock either");
    /* A filter cannot see the O_TRUNC of an openat2. */
    if (jail_landlock_version() < JAIL_LANDLOCK_WITH_TRUNCATION)
        return text_copy("empty any of your files, which Landlock prevents only from Linux 6.2");
    const char *uncovered = find_uncovered(plan);
    return uncovered ? text_format("reach %s, which lies in a share", uncovered) : NULL;
}

void jail_find_weakness(const struct jail_plan *plan, struct jail_report *report)
{
    scoped_free char *weakness = describe(plan, report);
    snprintf(report->weakness, sizeof report->weakness, "%s", weakness ?: "");
}
