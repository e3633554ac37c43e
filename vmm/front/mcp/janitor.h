/*
 * Cleans a session up, however its server ends: clients resort to SIGKILL within seconds. The
 * janitor is a process that waits until the server and all its workers have let go of a pipe.
 */
#pragma once

#include "vmm/front/mcp/session.h"

struct janitor {
    pid_t process;
    int leash; /* the pipe, which workers inherit */
};

#define JANITOR_NONE ((struct janitor){.leash = -1})

/* Does nothing if it has been started. */
bool janitor_start(struct janitor *janitor, struct session *session, struct error *error);

/* Has it clean up now, and waits for that. */
void janitor_finish(struct janitor *janitor);

/* In a child of the server: lets go of the client's pipes, which are the server's alone. */
void janitor_leave_client(void);
