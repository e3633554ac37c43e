/* Jobs in a sandbox, and the way to its guest for other requests that may last. */
#pragma once

#include "vmm/host/guest/jobs.h"
#include "vmm/host/sandbox/sandbox.h"

/*
 * Runs a command, unlocked, with the sandbox's defaults, and follows it through any pause. Unless
 * `checkpoint` is NULL the command is part of the history, and that gets what recording_finish
 * returns.
 */
bool sandbox_execute(struct sandbox *sandbox, const struct guest_command *command,
                     const struct guest_streams *streams, struct guest_result *result,
                     char **checkpoint, struct error *error);
