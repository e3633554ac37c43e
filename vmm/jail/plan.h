/* What a jailed process may reach. Everything here is borrowed. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "vmm/base/text.h"
#include "vmm/shared/control/layers.h"

/* The kind of program. It decides the system calls, the namespaces and how limits are enforced. */
enum jail_profile {
    JAIL_MONITOR,
    JAIL_PROXY,
    JAIL_READER,
    JAIL_PROGRAM,          /* a reader that executes a program */
    JAIL_UNPLACED_MONITOR, /* not for a plan: the filter of a monitor that has no namespaces */
    JAIL_PROFILE_COUNT
};

enum jail_access {
    JAIL_READ,
    JAIL_WRITE,
    JAIL_WRITE_FILES, /* like that, but Landlock lets it make nothing except regular files */
    JAIL_DEVICE,
    JAIL_EXECUTE, /* and read */
};

/* A file, or a directory with everything below it. */
struct jail_grant {
    const char *source;
    /* Where it appears if the jail has namespaces. Absolute, and not within another's place. */
    const char *place;
    enum jail_access access;
    bool unmasked; /* it may lie in a masked directory, and nothing in it is masked */
};

/*
 * An O_PATH descriptor of the source, or -1 with errno. Unless it is `unmasked`, that must be a
 * directory with no symbolic link on the way, since a running guest could have just put one there.
 */
int jail_grant_open(const struct jail_grant *grant);

/* The empty directory that is mounted over each masked one. */
#define JAIL_MASK "/mask"

struct jail_limits {
    uint32_t cpus;    /* a cgroup's */
    uint32_t threads; /* a cgroup's; 0: there is to be no cgroup */
    uint64_t memory;
    uint32_t seconds;   /* a reader's; 0: no limit */
    uint64_t file_size; /* a reader's; 0: no limit */
};

struct jail_plan {
    enum jail_profile profile;
    const int *descriptors; /* that it keeps; a monitor keeps all */
    size_t descriptor_count;
    const struct jail_grant *grants;
    size_t grant_count;
    struct text_list masked;    /* directories that stay out of sight even within a grant */
    const char *const *sockets; /* that jail_connect reaches; the list ends with a NULL */
    struct jail_limits limits;
    uint32_t required; /* layers, and perhaps JAIL_ACCEPT_WEAK */
};
