/* The tools on offer. None of them loosens the policy or applies a branch. */
#pragma once

#include "vmm/host/cordon.h"

struct tool;

/* NULL if there is none. */
const struct tool *toolbox_find(const char *name);

/* The array for tools/list, with the restrictions that are in force now. */
json_t *toolbox_describe(struct session *session, struct error *error);

/* `arguments` is an object, or NULL. A null stands for an argument that was left out. */
bool toolbox_check_arguments(const struct tool *tool, json_t *arguments, struct error *error);
