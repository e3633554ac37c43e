/* What needs no help from the host: dropping inherited descriptors, and a reader's limits. */
#pragma once

#include "vmm/jail/plan.h"

/* How a reader exits when an allocation fails. */
#define JAIL_EXIT_OUT_OF_MEMORY 12

/* For the new process, before any layer. It keeps `channel` besides the plan's descriptors. */
bool jail_restrain(const struct jail_plan *plan, int channel, struct error *error);
