/* The inside half of `cordon verify`. */
#pragma once

#include "vmm/shared/protocol/probe_command.h"

/* `arguments` are those after PROBE_COMMAND. */
enum probe_outcome probe_run(int count, char **arguments);
