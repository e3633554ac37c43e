/* A pipe for a command to write to, and a thread that empties it. */
#pragma once

#include <pthread.h>
#include <stddef.h>

#include "vmm/base/error.h"

struct drain {
    /* The caller's. It is lent each piece, in that thread. */
    void (*take)(void *context, const char *bytes, size_t size);
    void *context;

    int sink; /* to write to */
    int source;
    bool started;
    pthread_t thread;
};

/* The drain must not move until it has been finished. */
bool drain_start(struct drain *drain, struct error *error);

/* Closes the sink, and waits until `take` has had all. Harmless unless it was started. */
void drain_finish(struct drain *drain);
#define scoped_drain __attribute__((cleanup(drain_finish)))
