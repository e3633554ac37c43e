/* The cordon.yaml files above a project's directory. */
#pragma once

#include "vmm/host/policy/rules.h"

/*
 * Adds the directories above the canonical `project` whose files apply to it, nearest first. They
 * end at the top of its repository; a submodule, or any repository inside another, counts as a
 * part of that one. Outside any repository, they are those above it that have such a file.
 */
void enclosing_list(const char *project, struct text_list *directories);

/*
 * Adds their rules to `rules`, with path patterns that start at `project`. Fails if one denies
 * `project` itself. `asked` is for misnamed.h.
 */
bool enclosing_read(const char *project, const struct policy *asked, struct policy *rules,
                    struct error *error);
