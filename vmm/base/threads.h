/* Locks that are released with their scope, and threads that nobody joins. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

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

/* False if the system has no thread to give. */
static inline bool threads_start(void *(*function)(void *context), void *context)
{
    pthread_t thread;
    return pthread_create(&thread, NULL, function, context) == 0 && pthread_detach(thread) == 0;
}
