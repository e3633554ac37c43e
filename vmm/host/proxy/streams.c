#include "vmm/host/proxy/streams.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "vmm/base/thread.h"
#include "vmm/host/sandbox/instance.h"
#include "vmm/shared/protocol/protocol.h"

enum {
    FIRST_RETRY_MILLISECONDS = 5,
    LAST_RETRY_MILLISECONDS = 1000,
};

struct outgoing {
    struct streams *streams;
    int stream;
    char *host;
    uint16_t port;
};

static void outgoing_destroy(struct outgoing *outgoing)
{
    close_fd(&outgoing->stream);
    sem_post(&outgoing->streams->room);
    free(outgoing->host);
    free(outgoing);
}

static void *serve(void *context)
{
    struct outgoing *outgoing = context;
    connection_serve(outgoing->streams->proxy, outgoing->stream, outgoing->host, outgoing->port);
    outgoing_destroy(outgoing);
    return NULL;
}

static int dial(struct streams *streams, struct error *error)
{
    scoped_free char *link = text_format("/proc/self/fd/%d", streams->directory);
    scoped_free char *before = realpath(link, NULL);
    struct sandbox present = {
        .runtime = &streams->proxy->runtime,
        .accelerator = streams->proxy->sandbox.accelerator,
        .entry.path = before,
    };
    scoped_fd int stream = before ? instance_connect_guest(&present, error) : -1;
    /* If it moved meanwhile, another sandbox may have answered under its old name. */
    scoped_free char *after = realpath(link, NULL);
    return text_equal(before, after) ? take_fd(&stream) : -1;
}

static bool park_one(struct streams *streams)
{
    TEMP_FAILURE_RETRY(sem_wait(&streams->room));
    struct error ignored;
    struct outgoing *outgoing = allocate(1, sizeof *outgoing);
    outgoing->streams = streams;
    outgoing->stream = dial(streams, &ignored);
    if (outgoing->stream >= 0 &&
        guest_await_outgoing(outgoing->stream, &outgoing->host, &outgoing->port, &ignored) &&
        thread_start(serve, outgoing, &ignored))
        return true;
    outgoing_destroy(outgoing);
    return false;
}

static _Noreturn void *keep_parked(void *context)
{
    for (int delay = 0;; poll(NULL, 0, delay))
        delay = park_one(context)
                    ? 0
                    : MIN(MAX(2 * delay, FIRST_RETRY_MILLISECONDS), LAST_RETRY_MILLISECONDS);
}

bool streams_start(struct streams *streams, struct proxy *proxy, int directory, struct error *error)
{
    streams->proxy = proxy;
    streams->directory = directory;
    /* The guest keeps one parked for good, to tell that we are here. */
    sem_init(&streams->room, 0, STREAMS_LIMIT + 1);
    for (int index = 0; index < INIT_PARKED_STREAMS; index++) {
        if (!thread_start(keep_parked, streams, error))
            return false;
    }
    return true;
}
