/* One cgroup per command, known by a number: it finds the whole tree, however that forks. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "vmm/base/error.h"

#define CGROUPS_ROOT "/sys/fs/cgroup"
#define CGROUPS_PREFIX "command-"
/* An extended attribute, by which a worker tells that only background processes are left in one. */
#define CGROUPS_RELEASED "trusted.cordon.released"

struct cgroups {
    int root;
    uint64_t last_number;
    uint64_t *lingering; /* released, but still holding background processes */
    size_t lingering_count;
};

bool cgroups_open(struct cgroups *cgroups, struct error *error);

/* Returns the new cgroup's directory. Unless this fails, `number` must be released. */
int cgroups_create(struct cgroups *cgroups, uint64_t *number, struct error *error);
/* Removes the cgroup now, or in a later cgroups_collect once it is empty. */
void cgroups_release(struct cgroups *cgroups, uint64_t number);
void cgroups_collect(struct cgroups *cgroups);

void cgroups_kill(const struct cgroups *cgroups, uint64_t number);
bool cgroups_populated(const struct cgroups *cgroups, uint64_t number);
/* True if the kernel killed any of its processes for lack of memory. */
bool cgroups_ran_out_of_memory(const struct cgroups *cgroups, uint64_t number);
