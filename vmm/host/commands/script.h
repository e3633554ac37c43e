/* The shell commands that prepare a sandbox before it is published. */
#pragma once

#include "vmm/host/sandbox/sandbox.h"

struct script {
    const char *text; /* for /bin/sh */
    uint64_t milliseconds;
    const char *timeout_key; /* what to change if that is too short */
    bool echo;               /* pass each line of its output to the runtime's `notify` */
};

/*
 * Fails unless it exits with 0; the error then ends with the last of its output. What it leaves
 * in the background runs on. The sandbox stays locked throughout.
 */
bool script_run(struct sandbox *sandbox, const struct script *script, struct error *error);
