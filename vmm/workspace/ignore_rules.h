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

/*
 * `as_on_host` says that the path passes no symbolic link in the work tree, and that a directory
 * is there if and only if `is_directory`. False if git cannot say.
 */
bool ignore_rules_match(struct ignore_rules *rules, const char *path, bool is_directory,
                        bool as_on_host);
