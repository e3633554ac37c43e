/* A command's life: from its start, through changes of caller, to its result. */
#pragma once

#include "guest-init/commands/spawn.h"
#include "guest-init/server.h"

#define COMMAND_NEVER INT64_MAX

struct command_request {
    uint64_t identifier;
    uint64_t timeout_milliseconds;
    bool detach;
    struct spawn_request spawn;
};

/* Each makes `connection` carry the command's conversation. */
bool command_start(struct connection *connection, const struct command_request *request,
                   struct error *error);
bool command_attach(struct connection *connection, uint64_t identifier, struct error *error);

/* A frame that is not valid ends the connection. */
void command_take_frame(struct command *command, struct frame *frame);

/* `child` has been reaped, and may be anybody's. */
void commands_note_exit(struct server *server, pid_t child, int wait_status);

/* This machine is a clone: no caller will come back. */
void commands_detach_all(struct server *server);
/* This machine has been resumed: callers get their full time to come back. */
void commands_await_callers(struct server *server);

/*
 * Called after every batch of events. Afterwards no command refers to a connection that has
 * ended. Returns the nearest deadline, as for clock_milliseconds, or COMMAND_NEVER.
 */
int64_t commands_advance(struct server *server);
