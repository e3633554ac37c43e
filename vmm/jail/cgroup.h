/* Limits on CPU, memory and threads, in a cgroup v2 of the jail's own. */
#pragma once

#include "vmm/jail/plan.h"

struct jail_cgroup {
    char *path; /* NULL if there is none */
    int fd;
};

/*
 * Makes it under the nearest cgroup above this process that the user may write to, and that gives
 * its children all three controllers. No other cgroup is changed. An error has the remedy.
 */
bool jail_cgroup_create(struct jail_cgroup *cgroup, const struct jail_limits *limits,
                        struct error *error);

/* Finds the one that the process `warden` made, and gives it room for `threads` more. */
bool jail_cgroup_join(struct jail_cgroup *cgroup, pid_t warden, uint32_t threads,
                      struct error *error);

/* Describes errno, from a failure to start a process in it, with the remedy. */
void jail_cgroup_explain_refusal(const struct jail_cgroup *cgroup, struct error *error);

bool jail_cgroup_ran_out_of_memory(const struct jail_cgroup *cgroup);

/* Lets go of it, and leaves it in place. */
void jail_cgroup_forget(struct jail_cgroup *cgroup);

/* Unless a process is still in it. So of a monitor and its proxy, the last to end removes it. */
void jail_cgroup_remove(struct jail_cgroup *cgroup);
