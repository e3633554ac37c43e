#pragma once

#include "guest-init/server.h"

/* Decodes and answers one INIT_JOB_ request, whose version has been read. */
void job_requests_serve(struct connection *connection, struct frame *frame);
