/* A thread that copies one descriptor to another. It blocks, so neither's flags need changing. */
#pragma once

#include <pthread.h>

#include "vmm/base/error.h"

struct copier {
    int from, to; /* both are closed when either ends, which passes that end on */
    int finish;   /* -1, or a descriptor that turns readable to say: copy what is there, and end */
    pthread_t thread;
};

/* `copier` must stay in place until the thread has been joined, or the process exits. */
bool copier_start(struct copier *copier, struct error *error);
