/* The memory and time that reading a guest's changes or commits may take. */
#pragma once

#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "vmm/base/units.h"

/* The most that one git command may write to a file. */
#define GIT_TOTAL_SIZE_LIMIT (UINT64_C(16) << 30)

enum {
    GIT_NOT_JAILED = 127, /* how cordon-quarantine exits if git could not be started */

    BOUNDS_PROCESS_SECONDS = 1800, /* by the clock for a jailed git; of the processor for others */
    BOUNDS_ANSWER_SECONDS = 600,   /* by the clock, for each question to the reader */
};

/* For each process. Room for the base and the result of git's largest delta, and the delta. */
static inline uint64_t bounds_memory(void)
{
    return MIN(4 * GIBIBYTE, (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2);
}

/* Only the soft limit, whose signal tells the cause. A jailed process cannot raise it. */
static inline void bounds_limit(pid_t process, int resource, uint64_t most)
{
    struct rlimit usual = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(resource, &usual);
    prlimit(process, resource, &(struct rlimit){MIN(usual.rlim_cur, most), usual.rlim_max}, NULL);
}
