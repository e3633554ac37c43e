/* What of a host's repository goes into a guest's. Paths start at a git directory. */
#pragma once

#include <stdbool.h>

/* Whether a guest's repository has a use for this, and it is the kind of thing that belongs there.
 */
bool git_layout_keeps(const char *path, bool is_directory);

/* Whether it is among git's or LFS's objects, which their names identify. */
bool git_layout_is_in_objects(const char *path);

/* Whether a linked worktree finds it in its own git directory, or in the common one. */
bool git_layout_is_own(const char *path, bool is_directory);
bool git_layout_is_common(const char *path);

/* Takes from a configuration what would break in a guest. Returns whether there was any. */
bool git_layout_adapt_config(char *text, const char *workspace);
