/* A process that runs one command for `cordon emulate`; the other end is ../run.c. */
#pragma once

#include <sys/types.h>

#include "vmm/base/error.h"

/* Forks a session that talks to its client on `control`. -1 on failure. */
pid_t session_start(int control, struct error *error);
