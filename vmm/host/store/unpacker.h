/*
 * Running cordon-unpack-image and cordon-unpack-snapshot, which do their work in a jail. They are
 * programs, not forks, so that they hold none of the caller's logins and variables.
 */
#pragma once

#include "vmm/base/cleanup.h"
#include "vmm/host/store/runtime.h"

struct unpacker {
    pid_t process; /* 0 if there is none */
    int complaint; /* its stderr */
};

/*
 * `command` is the program's name and up to five arguments, and ends with a NULL. One more is
 * added: the number that says what the user's and the organisation's policies require of a jail.
 */
bool unpacker_start(struct unpacker *unpacker, const struct runtime *runtime,
                    const char *const *command, int input, int output, struct error *error);

/* Waits for it. Once this has succeeded, nothing can change what it wrote. */
bool unpacker_finish(struct unpacker *unpacker, struct error *error);

/* For a failure on a stream to it: if it has closed that, `error` becomes its reason. False. */
bool unpacker_explain(struct unpacker *unpacker, struct error *error);

/* Kills it, unless it has finished. */
void unpacker_abandon(struct unpacker *unpacker);

/* A pair of connected streams. */
bool unpacker_connect(int *ours, int *theirs, struct error *error);
