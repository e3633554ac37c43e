#pragma once

#include <stdint.h>
#include <time.h>

static inline int64_t clock_nanoseconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Monotonic, for deadlines. */
static inline int64_t clock_milliseconds(void)
{
    return clock_nanoseconds(CLOCK_MONOTONIC) / 1000000;
}

static inline int64_t clock_epoch_milliseconds(void)
{
    return clock_nanoseconds(CLOCK_REALTIME) / 1000000;
}
