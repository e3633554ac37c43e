#include "vmm/base/thread.h"

#include <errno.h>
#include <pthread.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/units.h"

bool thread_start(void *(*run)(void *context), void *context, struct error *error)
{
    scoped(pthread_attr_destroy) pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, MEBIBYTE);
    pthread_t thread;
    errno = pthread_create(&thread, &attributes, run, context);
    return errno == 0 || failure_errno(error, "cannot start a thread");
}
