/* The rate of this host's counter, in hertz. */
#pragma once

#include <stdint.h>

static inline uint32_t counter_frequency(void)
{
    uint64_t hertz;
    __asm__("mrs %0, cntfrq_el0" : "=r"(hertz));
    return (uint32_t)hertz;
}
