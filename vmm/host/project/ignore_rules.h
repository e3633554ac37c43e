/* Whether one work tree's ignore rules match a path, as a running `git check-ignore` tells. */
#pragma once

#include "vmm/base/cleanup.h"

#include <stdbool.h>

struct ignore_rules;

/*
 * Borrows the paths, which are canonical. `workspace` is as for git_query. `git_directory` is NULL
 * where there is no repository. Nothing is started until the first question.
 */
struct ignore_rules *ignore_rules_open(const char *workspace, const char *work_tree,
                                       const char *git_directory);
void ignore_rules_destroy(struct ignore_rules *rules);

/* Ends its processes and removes its temporary files, until the next question. */
void ignore_rules_rest(struct ignore_rules *rules);

/* What the work tree has at a path. */
enum presence {
    PRESENT_DIRECTORY,
    PRESENT_LINK,
    BEYOND_LINK,
    PRESENT_OTHER,
    ABSENT,
};

/* False if git cannot say. */
bool ignore_rules_match(struct ignore_rules *rules, const char *path, bool is_directory,
                        enum presence presence);
