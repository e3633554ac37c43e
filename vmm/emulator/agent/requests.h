/* The request that opens each stream, and the processes that requests have started. */
#pragma once

#include <sys/types.h>

#include "vmm/base/frame.h"
#include "vmm/emulator/agent/retainer.h"

/* Zeroed, it is ready. */
struct requests {
    pid_t *processes;
    size_t process_count;
    bool retired;
    struct retainer retainer;
};

/* Returns the socket that the stream continues to, or -1 if `reply` is all that it carries. */
int requests_serve(struct requests *requests, struct frame *request, struct wire_writer *reply);

/* Reaps every child that has ended, orphans included. */
void requests_reap(struct requests *requests);
