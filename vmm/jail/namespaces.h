/* The jail's own view: a root that holds only its grants, and no other process or network. */
#pragma once

#include <sys/types.h>

#include "vmm/jail/plan.h"

/* For clone. */
uint64_t jail_namespaces_flags(enum jail_profile profile);

/* Who the process was before it had a user namespace. */
struct jail_owner {
    uid_t user;
    gid_t group;
};

/*
 * For a process that was cloned with those flags. After a failure, `refused` says whether the host
 * withholds namespaces, as opposed to something being wrong with a grant.
 */
bool jail_namespaces_enter(const struct jail_plan *plan, struct jail_owner owner, bool *refused,
                           struct error *error);

/* Describes errno, from a failure to do `action`, with the remedy. */
void jail_namespaces_explain_refusal(const char *action, struct error *error);
