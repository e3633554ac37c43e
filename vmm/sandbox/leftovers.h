/* The scratch files that a killed process leaves inside a sandbox. Private to this folder. */
#pragma once

#include "vmm/sandbox/runtime.h"

/* Deletes those of one sandbox, unless it is in use, and returns how many there were. */
size_t leftovers_collect(struct runtime *runtime, const char *name);
