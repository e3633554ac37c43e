/* Decodes the host's requests (protocol.h), and hands each to the part that serves it. */
#pragma once

#include "guest-init/server.h"

void requests_serve(struct connection *connection, struct frame *frame);
