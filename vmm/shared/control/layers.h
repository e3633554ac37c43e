/* The layers of a jail, as front ends and policies speak of them. */
#pragma once

#include <stdint.h>

#include "vmm/base/error.h"

/* A set of layers is a mask of 1 << layer. */
enum jail_layer {
    JAIL_NAMESPACES,
    JAIL_LANDLOCK,
    JAIL_SECCOMP,
    JAIL_CGROUP,
    JAIL_LAYER_COUNT
};

enum {
    /* In a mask of required layers: a jail may start although it is weak, as report.h has it. */
    JAIL_ACCEPT_WEAK = 1 << 16
};

static inline const char *jail_layer_name(enum jail_layer layer)
{
    return (const char *[]){"namespaces", "landlock", "seccomp", "cgroup"}[layer];
}

/* Every layer that the host offers is used. */
struct jail_demands {
    uint32_t required; /* layers without which it must not start, and JAIL_ACCEPT_WEAK */
    uint64_t workspace_write_limit; /* bytes that one monitor may write to shares; 0: the default */
};
