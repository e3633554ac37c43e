/*
 * One cgroup per command, known by a number: it finds the whole tree, however that forks. Making
 * and removing one takes a good part of a short command's time, so both are done between commands.
 */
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
    bool has_spare;     /* the last one is empty, and waits for the next command */
    uint64_t *released; /* but not yet removed */
    size_t released_count;
    int64_t tidy_at;
};

bool cgroups_open(struct cgroups *cgroups, struct error *error);

/* Returns the new cgroup's directory. Unless this fails, `number` must be released. */
int cgroups_create(struct cgroups *cgroups, uint64_t *number, struct error *error);
/* A later cgroups_tidy removes it, once it is empty. */
void cgroups_release(struct cgroups *cgroups, uint64_t number);
/* Some process has ended, which may have been the last in a released cgroup. */
void cgroups_note_exit(struct cgroups *cgroups);
/* Does what is due. Returns when to call it again, by clock_milliseconds, or INT64_MAX. */
int64_t cgroups_tidy(struct cgroups *cgroups);

void cgroups_kill(const struct cgroups *cgroups, uint64_t number);
bool cgroups_populated(const struct cgroups *cgroups, uint64_t number);
/* True if the kernel killed any of its processes for lack of memory. */
bool cgroups_ran_out_of_memory(const struct cgroups *cgroups, uint64_t number);
