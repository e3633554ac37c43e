/* What other commands need of cordon-review, the part that does diff and apply. */
#pragma once

#include "vmm/host/store/runtime.h"

/* Finishes or undoes any apply that was interrupted, and finishes any `rm --tree`. */
void reviewer_recover(void);

/* Fails, with the reason, if removing the sandbox would lose changes. */
bool reviewer_check_applied(struct runtime *runtime, const char *name, struct error *error);
