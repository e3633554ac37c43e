/* Limits which files can be opened, made and removed, whatever the process can see. */
#pragma once

#include "vmm/jail/plan.h"

enum {
    JAIL_LANDLOCK_WITH_TRUNCATION = 3 /* the first version that confines it */
};

/* The host's ABI version. Less than 1 if it has no Landlock. */
int jail_landlock_version(void);

/* Whether that version will do. If not, the error has the remedy. */
bool jail_landlock_check(int version, struct error *error);

/* Grants are looked for at their places if `placed`, and otherwise at their sources. */
bool jail_landlock_apply(const struct jail_plan *plan, bool placed, struct error *error);
