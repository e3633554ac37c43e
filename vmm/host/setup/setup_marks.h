/*
 * A set-up's output in a workspace hides the host's files at the same paths. So each such path is
 * marked with how the host had it, and the output is out of date once that changes. In the mode rw
 * the output is on the host, and the marks tell if a directory of it has been removed.
 */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

/* Keeps in `setup` a mark for each of `paths`, which come from the guest of `sandbox`. */
bool setup_marks_write(const struct entry *setup, const struct sandbox *sandbox,
                       const struct text_list *paths, struct error *error);

/*
 * Whether every marked path is still as it was in `workspace`, which may be NULL. Otherwise sets
 * `*change` to one that is not, allocated, unless the marks themselves are missing or damaged.
 */
bool setup_marks_hold(const struct entry *setup, const char *workspace, char **change);
