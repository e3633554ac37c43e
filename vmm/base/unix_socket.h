/* Unix stream sockets at paths of any length. Descriptors are blocking and close on exec. */
#pragma once

#include "vmm/base/error.h"

/* Replaces whatever is at `path`. */
int unix_socket_listen(const char *path, struct error *error);

/* With `flags` of SOCK_NONBLOCK, a full backlog is an error instead of a wait. */
int unix_socket_connect(const char *path, int flags, struct error *error);

/* Two that are connected to each other. A failure sets neither. */
bool unix_socket_pair(int *first, int *second, struct error *error);
