#include "vmm/base/threads.h"

#include <errno.h>
#include <signal.h>

#include "vmm/base/cleanup.h"

bool threads_start(pthread_t *thread, size_t stack_size, void *(*run)(void *context), void *context)
{
    scoped(pthread_attr_destroy) pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (!thread)
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (stack_size)
        pthread_attr_setstacksize(&attributes, stack_size);
    sigset_t signals;
    sigfillset(&signals);
    pthread_attr_setsigmask_np(&attributes, &signals);
    pthread_t detached;
    errno = pthread_create(thread ?: &detached, &attributes, run, context);
    return errno == 0;
}

bool threads_start_small(void *(*run)(void *context), void *context, struct error *error)
{
    return threads_start(NULL, 1 << 20, run, context) ||
           failure_errno(error, "cannot start a thread");
}
