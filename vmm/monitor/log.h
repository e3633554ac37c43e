/*
 * The sandbox's log: the kernel's messages, and the output of detached commands. The guest
 * drives it, so it is two files of bounded size, the older of which is dropped.
 */
#pragma once

#include <pthread.h>

#include "vmm/base/loop.h"

enum {
    LOG_FILE_LIMIT = 1 << 20
};

/* In the current directory. Opened at the first write. */
struct log {
    pthread_mutex_t lock;
    int fd;
    size_t size;
    struct loop_watch stream;
    struct loop *loop;
};

void log_init(struct log *log);
/* Once no other thread is left that may write, nor the loop of its stream. */
void log_close(struct log *log);

/* Any thread. A log that cannot be written is no reason to stop a guest, so errors are dropped. */
void log_write_line(struct log *log, const char *prefix, const char *line, size_t size);

/* Returns a socket whose input `loop` copies to the log, or -1. It replaces any earlier one. */
int log_open_stream(struct log *log, struct loop *loop);
