/* Locks that are released with their scope, and starting threads. */
#pragma once

#include <pthread.h>

#include "vmm/base/error.h"

static inline pthread_mutex_t *threads_lock(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void threads_unlock(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* Holds `mutex` until the end of the block. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration, not an expression */
#define lock_for_scope(mutex)                                                                      \
    __attribute__((cleanup(threads_unlock), unused)) pthread_mutex_t *held = threads_lock(mutex)
/* NOLINTEND(bugprone-macro-parentheses) */

/*
 * Starts a thread that takes no signals, which are left to the thread that waits for them. If
 * `thread` is NULL, nobody joins it. A `stack_size` of 0 is the default. Sets errno on failure.
 */
bool threads_start(pthread_t *thread, size_t stack_size, void *(*run)(void *context),
                   void *context);

/* The same, detached and with a stack of 1 MiB, for a program that starts hundreds. */
bool threads_start_small(void *(*run)(void *context), void *context, struct error *error);
