/* Reading and writing the cgroup v2 filesystem. A cgroup is named by its directory. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define HIERARCHY "/sys/fs/cgroup"

/* Allocated. NULL if the process has none that this one can see. */
char *hierarchy_find_process(pid_t process);

/* Allocated. Empty if it cannot be read. */
char *hierarchy_read(const char *cgroup, const char *name);

/* Sets errno on failure. */
bool hierarchy_write(const char *cgroup, const char *name, const char *value);

/* Whether a setting such as memory.max is there, and has a number. */
bool hierarchy_has_limit(const char *cgroup, const char *name);

/* Whether a setting such as cgroup.controllers names cpu, memory and pids. */
bool hierarchy_lists_controllers(const char *cgroup, const char *name);
