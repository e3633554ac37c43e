/*
 * Finds out which layers a jail would have, by building one. Each program must do so for itself,
 * because AppArmor grants user namespaces program by program.
 */
#pragma once

#include "vmm/jail/plan.h"
#include "vmm/shared/control/report.h"

/* The caller must have one thread. It succeeds for a weak jail too. */
bool jail_survey(const struct jail_plan *plan, struct jail_report *report, struct error *error);

/* For the start of main. If the one argument is JAIL_SURVEY_ARGUMENT, answers that and exits. */
void jail_survey_if_asked(enum jail_profile profile, int count, char **arguments);
