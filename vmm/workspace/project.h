/* Copying a project as a guest may see it: without denied paths or Cordon's own directories. */
#pragma once

#include <stdint.h>

#include "devices/fs/rules.h"

struct project;

/* Walks the directory once. Follows no symbolic link; devices, FIFOs and sockets are left out. */
struct project *project_survey(const char *directory, const struct path_rule_lists *rules,
                               const struct text_list *hidden_paths, struct error *error);
void project_destroy(struct project *project);
DEFINE_CLEANUP(project)

/* Changes whenever a copy would. */
uint64_t project_fingerprint(const struct project *project);

/* Creates `target`, with the project's permission bits and modification times. */
bool project_copy(const struct project *project, const char *target, struct error *error);
