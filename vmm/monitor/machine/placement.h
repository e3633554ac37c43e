/* Where a device answers, and the line that it interrupts on. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct placement {
    bool port_space;
    uint64_t address;
    uint64_t size;
    uint32_t interrupt;
};
