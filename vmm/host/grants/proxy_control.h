/*
 * How a front end drives cordon-proxy, in frames that vmm/shared/control/control.h's control_call
 * sends.
 *
 * The proxy reads CONTROL_LAUNCH on its stdin and answers there. The payload is a text, a JSON
 * object with name, id, accel, directory, home, resources, required and network. After that it
 * listens on a socket, for CONTROL_QUIT, which it answers by exiting, for CONTROL_SURVEY,
 * which it answers with its jail's report, and for PROXY_RELOAD.
 */
#pragma once

#include "vmm/host/sandbox/sandbox.h"
#include "vmm/shared/control/control.h"

/*
 * The network's `upstream_proxy` may hold a password, and the carrier starts with a copy of the
 * launch message. So it comes in this variable instead, which the carrier erases. Empty for none.
 */
#define PROXY_UPSTREAM_VARIABLE "CORDON_UPSTREAM_PROXY"

/* Reread the amendments. Answered once the connections that they forbid are cut. */
#define PROXY_RELOAD ((enum control_message)64)
