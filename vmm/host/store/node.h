/*
 * A node is one service of a fleet. Its name ends the names of its sandboxes, so that a proxy can
 * tell the owner of each without any table. images/fleet/haproxy.cfg relies on their form.
 */
#pragma once

#include "vmm/base/error.h"

bool node_check_name(const char *node, struct error *error);

/* TREE-DIGITS-NODE, or with a NULL `node` TREE-DIGITS: a name that nobody can guess. Allocated. */
char *node_invent_name(const char *node);
