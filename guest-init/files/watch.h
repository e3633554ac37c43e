/*
 * Watching a directory. Each watch is a worker. It either reports on its own connection, or is a
 * watcher: that keeps its changes, and hands them to the workers that call at its socket.
 */
#pragma once

#include <stdint.h>

#include "vmm/base/error.h"

/* Serves INIT_FILE_WATCH, and returns when the watch ends. */
bool watch_serve(int socket, const char *path, bool recursive, uint64_t watcher,
                 struct error *error);

/* Serves INIT_FILE_COLLECT. */
bool watch_collect(int socket, uint64_t watcher, bool last, struct error *error);
