/*
 * Writing to the workspace for an apply or its undo. The files, the sandbox's base and the step of
 * undo change together: what a kill interrupts, a later command finishes or takes back.
 */
#pragma once

#include "vmm/host/review/visit.h"
#include "vmm/host/sandbox/undo_steps.h"

/* Returns the lock under which writers take turns, once no interrupted one is left. */
int writing_lock(struct runtime *runtime, bool wait, struct error *error);

struct writing {
    const struct comparison *outcome;
    struct item next_base, next_shown;
    struct text_list paths; /* borrowed: those at which the base changes */

    /* Pending, to be confirmed; or with `undoes`, to be erased. NULL for none. */
    const struct undo_step *step;
    bool undoes;
};

/* Needs that lock. */
bool writing_run(struct visit *visit, const struct writing *writing, struct error *error);
