/*
 * cordon-review does diff and apply. It is a program of its own because loading libgit2 takes
 * longer than starting a sandbox.
 */
#pragma once

#include "vmm/sandbox/runtime.h"

/* Becomes cordon-review, with a command's name and arguments. Returns only on failure. */
int reviewer_execute(int count, char **arguments);

/* Finishes or undoes any apply that was interrupted. */
void reviewer_recover(void);

/* Fails, with the reason, if removing the sandbox would lose changes. */
bool reviewer_check_applied(struct runtime *runtime, const char *name, struct error *error);
