/* Sockets between this guest and its host. They are non-blocking and close on exec. */
#pragma once

#include "vmm/base/error.h"

int vsock_listen(unsigned port, struct error *error);

/* -1 if no connection waits, or if it is not from the host. */
int vsock_accept(int listener);

/* Begins to connect to the host; the socket becomes writable on success or failure. Or -1. */
int vsock_connect(unsigned port);

/* Tries a connection only so that the host sees the attempt. */
void vsock_knock(unsigned port);
