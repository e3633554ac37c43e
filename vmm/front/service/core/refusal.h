#pragma once

#include <errno.h>

#include "vmm/base/error.h"

/* Like `failure`, with the code from which a reply's status is chosen (api.h). */
#define refusal(error, reason, ...) (error_set(error, __VA_ARGS__), (error)->code = (reason), false)
