/*
 * Output that has no caller goes to the sandbox's log on the host. The connection is made when
 * there is something to send. A slow host holds the writers back; an absent one loses their output.
 */
#pragma once

#include <sys/queue.h>

#include "vmm/base/loop.h"
#include "vmm/shared/protocol/link.h"

struct log_source;

struct log {
    struct loop *loop;
    struct loop_watch watch;
    bool connected; /* rather than still connecting */
    struct link link;
    LIST_HEAD(, log_source) sources;
};

void log_open(struct log *log, struct loop *loop);

/* Takes a non-blocking descriptor over, and reads it to its end. Ignores -1. */
void log_adopt(struct log *log, int fd);
void log_write(struct log *log, const void *bytes, size_t size);

/* Called after every batch of events. */
void log_advance(struct log *log);
