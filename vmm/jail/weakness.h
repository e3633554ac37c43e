/* Whether the layers that a jail has can keep its process from the user's files. */
#pragma once

#include "vmm/jail/plan.h"
#include "vmm/shared/control/report.h"

/* Sets or clears the report's `weakness`. */
void jail_find_weakness(const struct jail_plan *plan, struct jail_report *report);
