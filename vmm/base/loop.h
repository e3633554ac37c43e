/* An event loop over epoll, for one thread. */
#pragma once

#include <stdint.h>
#include <sys/epoll.h>

#include "vmm/base/error.h"

/* Owned by the caller, who keeps it in place while it is watched. */
struct loop_watch {
    int fd;
    void (*ready)(void *context, uint32_t events);
    void *context;
    uint32_t events; /* the loop's own record; starts at 0 */
};

struct loop {
    int epoll_fd;
    struct epoll_event batch[16];
    int batch_size;
};

bool loop_open(struct loop *loop, struct error *error);
void loop_close(struct loop *loop);

/*
 * Sets the events of interest. With 0 the descriptor is not watched at all, and the watch may
 * then be freed, even from a callback. To hear only of hang-ups, ask for EPOLLHUP.
 * Aborts if the kernel refuses: the descriptor must be pollable.
 */
void loop_watch(struct loop *loop, struct loop_watch *watch, uint32_t events);

/* Stops watching, and closes the descriptor if it is open. */
void loop_close_watch(struct loop *loop, struct loop_watch *watch);

/* Waits (negative: without limit) for one batch of events, and runs their callbacks. */
void loop_run_once(struct loop *loop, int milliseconds);
