#include "guest-init/commands/log.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "guest-init/system/vsock.h"
#include "vmm/base/cleanup.h"
#include "vmm/shared/protocol/protocol.h"

enum {
    READ_SIZE = 32 << 10,
    BACKLOG_LIMIT = 128 << 10,
};

struct log_source {
    LIST_ENTRY(log_source) siblings;
    struct log *log;
    struct loop_watch watch;
};

static void disconnect(struct log *log)
{
    /* A connection that worked has probably met a restore, and is worth making again. */
    if (!log->connected)
        link_clear(&log->link);
    loop_close_watch(log->loop, &log->watch);
    log->connected = false;
}

static void connection_ready(void *context, uint32_t events)
{
    struct log *log = context;
    if ((events & EPOLLERR) || link_flush(&log->link, log->watch.fd) != LINK_OPEN)
        disconnect(log);
    else
        log->connected = true;
}

void log_open(struct log *log, struct loop *loop)
{
    *log = (struct log){
        .loop = loop,
        .watch = {.fd = -1, .ready = connection_ready, .context = log},
    };
}

static void source_ready(void *context, uint32_t events)
{
    (void)events;
    struct log_source *source = context;
    struct wire_writer *backlog = &source->log->link.outbox;
    ssize_t size = read(source->watch.fd, wire_extend(backlog, READ_SIZE), READ_SIZE);
    backlog->size -= READ_SIZE - MAX(size, 0);
    if (size == 0 || (size < 0 && errno != EAGAIN)) {
        loop_close_watch(source->log->loop, &source->watch);
        LIST_REMOVE(source, siblings);
        free(source);
    }
}

void log_adopt(struct log *log, int fd)
{
    if (fd < 0)
        return;
    struct log_source *source = allocate(1, sizeof *source);
    source->log = log;
    source->watch = (struct loop_watch){.fd = fd, .ready = source_ready, .context = source};
    LIST_INSERT_HEAD(&log->sources, source, siblings);
}

void log_write(struct log *log, const void *bytes, size_t size)
{
    wire_put_raw(&log->link.outbox, bytes, size);
}

void log_advance(struct log *log)
{
    const struct wire_writer *backlog = &log->link.outbox;
    if (backlog->size > 0 && log->watch.fd < 0) {
        log->watch.fd = vsock_connect(INIT_PORT_LOG);
        if (log->watch.fd < 0)
            disconnect(log);
    }
    loop_watch(log->loop, &log->watch, backlog->size > 0 ? EPOLLOUT : 0);
    for (struct log_source *source = LIST_FIRST(&log->sources); source;
         source = LIST_NEXT(source, siblings))
        loop_watch(log->loop, &source->watch, backlog->size < BACKLOG_LIMIT ? EPOLLIN : 0);
}
