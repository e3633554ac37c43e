/* The path rules of each share, and what the user should know of them. */
#pragma once

#include "vmm/host/policy/specification.h"
#include "vmm/host/project/repository.h"
#include "vmm/host/store/runtime.h"

#define WORKSPACE_PATH "/workspace"

/* Refuses patterns that are malformed, or that plainly would not match what was meant. */
bool share_rules_check(const struct specification *specification, struct error *error);

/* Adds the directories of Cordon's configuration, whether or not they exist. */
void share_rules_list_configuration(struct text_list *paths);

/* These fill empty lists, which are to be cleared after a failure too. */

/* The user's rules, and those for where their links lead in `directory`. */
bool share_rules_for_reading(const struct specification *specification, const char *directory,
                             struct path_rule_lists *lists, struct error *error);

/* Those, and all that is protected by default. `facts` are of the same directory. */
bool share_rules_for_writing(const struct specification *specification, const char *directory,
                             const struct repository_facts *facts, struct path_rule_lists *lists,
                             struct error *error);

/* For a new sandbox: warns of denied files that git holds, and says if git will not work there. */
void share_rules_warn(const struct runtime *runtime, const struct specification *specification);
