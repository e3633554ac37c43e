/* Decodes the host's requests (vmm/shared/protocol/protocol.h), and hands each to its part. */
#pragma once

#include "guest-init/server.h"

void requests_answer(struct connection *connection, struct frame *frame);
