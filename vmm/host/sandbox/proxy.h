/* The proxy process of one sandbox, and its files, which are where the monitor cannot write. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/host/sandbox/sandbox.h"

#define SHELF_NETWORK "network"

/* Of a file in the sandbox's directory on that shelf. Allocated. */
char *proxy_file(const struct sandbox *sandbox, const char *file);
bool proxy_make_directory(const struct sandbox *sandbox, struct error *error);

/*
 * Allocated; NULL if the sandbox's directory is gone. There is one for each directory, whatever
 * its name, because during a rollback a sandbox has two monitors.
 */
char *proxy_socket_path(const struct sandbox *sandbox);

/* -1 if it has no proxy. */
int proxy_connect(const struct sandbox *sandbox);

/* Returns once the proxy, if there is one, has gone. */
void proxy_stop(const struct sandbox *sandbox);

/* Also deletes its files. */
void proxy_forget(const struct sandbox *sandbox);
