/* The paths that a repository tracks. */
#pragma once

#include "vmm/base/cleanup.h"

#include <stdbool.h>

struct git_tracked;

/*
 * Reads the index in the git directory `own`. `workspace` is as for git_query. Both are borrowed.
 */
struct git_tracked *git_tracked_load(const char *workspace, const char *own);
void git_tracked_destroy(struct git_tracked *tracked);

/* Whether `path` or anything below it is tracked, or that cannot be told. */
bool git_tracked_may_hold(struct git_tracked *tracked, const char *path);
