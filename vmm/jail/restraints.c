#include "vmm/jail/restraints.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "vmm/base/files.h"

/* The lowest descriptor from `first` on that is kept, or INT_MAX. */
static int next_kept(const struct jail_plan *plan, int channel, int first)
{
    int next = channel >= first ? channel : INT_MAX;
    for (size_t index = 0; index < plan->descriptor_count; index++) {
        if (plan->descriptors[index] >= first && plan->descriptors[index] < next)
            next = plan->descriptors[index];
    }
    return next;
}

static bool drop_descriptors(const struct jail_plan *plan, int channel)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int stream = 0; stream <= STDERR_FILENO; stream++) {
        if (next_kept(plan, channel, stream) != stream && dup2(null, stream) < 0)
            return false;
    }
    for (int first = STDERR_FILENO + 1;;) {
        int kept = next_kept(plan, channel, first);
        if (kept > first && close_range(first, kept - 1, 0) < 0)
            return false;
        if (kept == INT_MAX)
            return true;
        first = kept + 1;
    }
}

static bool lower_limit(int resource, uint64_t most)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0)
        return false;
    limit.rlim_cur = limit.rlim_max = most < limit.rlim_cur ? most : limit.rlim_cur;
    return setrlimit(resource, &limit) == 0;
}

static bool limit_memory(uint64_t growth)
{
    scoped_writer struct wire_writer sizes = {0};
    struct error unread;
    return files_read("/proc/self/statm", 256, &sizes, &unread) &&
           lower_limit(RLIMIT_AS, strtoull((char *)sizes.data, NULL, 10) * getpagesize() + growth);
}

/* Seccomp then leaves no way to stop the timer. */
static bool limit_time(uint32_t seconds)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    timer_t timer;
    return timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
           timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = seconds}, NULL) == 0;
}

/* `allocate` aborts when memory runs out. Any other abort goes on once this returns. */
static void notice_lack_of_memory(int number)
{
    (void)number;
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): errno is only the thread's variable */
    if (errno == ENOMEM)
        _exit(JAIL_EXIT_OUT_OF_MEMORY);
}

/* The parent's handlers would clean up after the parent. */
static void reset_signals(void)
{
    for (int number = 1; number < SIGRTMIN; number++) {
        if (signal(number, SIG_DFL) == SIG_IGN && number != SIGXFSZ)
            signal(number, SIG_IGN);
    }
    signal(SIGABRT, notice_lack_of_memory);
}

bool jail_restrain(const struct jail_plan *plan, int channel, struct error *error)
{
    if (plan->profile == JAIL_MONITOR)
        return true;
    if (!drop_descriptors(plan, channel))
        return failure_errno(error, "cannot close the descriptors that the jail must not have");
    if (plan->profile == JAIL_PROXY)
        return true;
    reset_signals();
    const struct jail_limits *limits = &plan->limits;
    return (lower_limit(RLIMIT_CORE, 0) && limit_memory(limits->memory) &&
            lower_limit(RLIMIT_FSIZE, limits->file_size ?: RLIM_INFINITY) &&
            limit_time(limits->seconds)) ||
           failure_errno(error, "cannot set the jail's limits");
}
