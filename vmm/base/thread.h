#pragma once

#include "vmm/base/error.h"

/* Detached, with a stack of 1 MiB. */
bool thread_start(void *(*run)(void *context), void *context, struct error *error);
