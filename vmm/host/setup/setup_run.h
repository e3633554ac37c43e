/* Running a set-up's commands. */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/*
 * Runs them in a sandbox with the record `model`, which is then removed. `disks` starts empty, and
 * is staged with all that a boot needs, and the marks (setup_marks.h).
 */
bool setup_run(const struct sandbox *model, struct entry *disks, struct error *error);
