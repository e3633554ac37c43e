#include "vmm/base/drain.h"

#include <fcntl.h>
#include <unistd.h>

#include "vmm/base/cleanup.h"
#include "vmm/base/threads.h"

static void *empty(void *context)
{
    struct drain *drain = context;
    char bytes[1 << 16];
    for (ssize_t size; (size = TEMP_FAILURE_RETRY(read(drain->source, bytes, sizeof bytes))) > 0;)
        drain->take(drain->context, bytes, size);
    return NULL;
}

bool drain_start(struct drain *drain, struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return failure_errno(error, "cannot make a pipe");
    drain->source = ends[0];
    drain->sink = ends[1];
    drain->started = threads_start(&drain->thread, 0, empty, drain);
    if (drain->started)
        return true;
    close_fd(&drain->source);
    close_fd(&drain->sink);
    return failure_errno(error, "cannot start a thread");
}

void drain_finish(struct drain *drain)
{
    if (!drain->started)
        return;
    close_fd(&drain->sink);
    pthread_join(drain->thread, NULL);
    close_fd(&drain->source);
    drain->started = false;
}
