/* Changes that would run on the host later, without anyone choosing to run them. */
#pragma once

#include <sys/stat.h>

/*
 * A constant phrase that says what the new version of `path` is, or NULL. `root` is the workspace,
 * a mode of 0 means absent, and `target` is read only if the new version is a symbolic link.
 */
const char *hazard_find(int root, const char *path, mode_t old_mode, mode_t new_mode,
                        const char *target);
