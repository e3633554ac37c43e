/*
 * Limits on CPU, memory and threads, in a cgroup v2 of the jail's own. Cordon makes it where a
 * cgroup is delegated, and otherwise asks systemd to.
 */
#pragma once

#include "vmm/jail/plan.h"

struct jail_cgroup {
    char *path;  /* NULL if there is none */
    int fd;      /* for CLONE_INTO_CGROUP; -1 if the process has to be admitted afterwards */
    int manager; /* the connection to systemd, until the process has been admitted */
    bool is_scope;
    bool awaits_process;
    struct jail_limits limits;
    uint64_t earlier_kills; /* in a scope's slice, for lack of memory */
};

#define JAIL_NO_CGROUP ((struct jail_cgroup){.fd = -1, .manager = -1})

/*
 * An error has the remedy. If only some of the limits can be had, this fails, and the process
 * should be admitted all the same.
 */
bool jail_cgroup_create(struct jail_cgroup *cgroup, const struct jail_plan *plan,
                        struct error *error);

/* For a host on which no process can be started in it. */
void jail_cgroup_admit_later(struct jail_cgroup *cgroup);

/*
 * Moves the process in, if that is still to be done. It waits for an RCU grace period, and perhaps
 * for systemd, but not once the other end of `lifeline` is closed.
 */
bool jail_cgroup_admit(struct jail_cgroup *cgroup, pid_t process, int lifeline,
                       struct error *error);

bool jail_cgroup_ran_out_of_memory(const struct jail_cgroup *cgroup);

/* Lets go of it, and leaves it in place. */
void jail_cgroup_forget(struct jail_cgroup *cgroup);

void jail_cgroup_remove(struct jail_cgroup *cgroup);
