/* Takes a file server's errands (devices/fs/core/errands.h) to guest-init, on its device's thread.
 */
#pragma once

#include "devices/fs/server.h"
#include "vmm/base/loop.h"
#include "vmm/monitor/monitor.h"

/* The caller sets the first three, and zeroes the rest, but for descriptors of -1. */
struct file_errands {
    struct monitor *monitor;
    struct fs_server *server;
    struct loop *loop;

    struct loop_watch timer, request;
    bool under_way;
};

bool file_errands_open(struct file_errands *errands, struct error *error);

/* For the server's listener. */
void file_errands_set_timer(const struct file_errands *errands, uint32_t milliseconds);
