#pragma once

#include "guest-init/commands/command.h"

/* Decodes and answers INIT_RUN, INIT_ATTACH or an INIT_JOB_ request whose version has been read. */
bool command_requests_serve(struct commands *all, struct connection *connection,
                            struct frame *frame, struct error *error);
