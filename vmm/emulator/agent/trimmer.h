/*
 * cordon-rootfs holds a descriptor for every shared file that this kernel remembers, and the kernel
 * forgets only when memory is short. After one walk of a large tree no file could be opened.
 */
#pragma once

#include <stdint.h>

#include "vmm/base/error.h"

/* Forks a process that keeps the number of remembered files well below `limit`. */
bool trimmer_start(uint64_t limit, struct error *error);
