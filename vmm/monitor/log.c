#include "vmm/monitor/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/io.h"
#include "vmm/shared/control/control.h"

void log_init(struct log *log)
{
    *log = (struct log){.lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1, .stream.fd = -1};
}

void log_close(struct log *log)
{
    close_fd(&log->fd);
    close_fd(&log->stream.fd);
}

static void append(struct log *log, const void *bytes, size_t size)
{
    pthread_mutex_lock(&log->lock);
    if (log->fd >= 0 && log->size + size > LOG_FILE_LIMIT && rename(FILE_LOG, FILE_OLDER_LOG) == 0)
        close_fd(&log->fd);
    if (log->fd < 0) {
        log->fd = open(FILE_LOG, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        log->size = log->fd < 0 ? 0 : (size_t)lseek(log->fd, 0, SEEK_END);
    }
    struct error ignored;
    if (log->fd >= 0 && log->size <= LOG_FILE_LIMIT && io_write(log->fd, bytes, size, &ignored))
        log->size += size;
    pthread_mutex_unlock(&log->lock);
}

void log_write_line(struct log *log, const char *prefix, const char *line, size_t size)
{
    scoped_writer struct wire_writer whole = {0};
    wire_put_raw(&whole, prefix, strlen(prefix));
    wire_put_raw(&whole, line, size);
    wire_put_u8(&whole, '\n');
    append(log, whole.data, whole.size);
}

static void copy_stream(void *context, uint32_t events)
{
    (void)events;
    struct log *log = context;
    char buffer[16384];
    ssize_t size = read(log->stream.fd, buffer, sizeof buffer);
    if (size > 0)
        append(log, buffer, size);
    else if (size == 0 || (errno != EAGAIN && errno != EINTR))
        loop_close_watch(log->loop, &log->stream);
}

int log_open_stream(struct log *log, struct loop *loop)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    loop_close_watch(loop, &log->stream);
    log->loop = loop;
    log->stream = (struct loop_watch){.fd = ends[0], .ready = copy_stream, .context = log};
    loop_watch(loop, &log->stream, EPOLLIN);
    return ends[1];
}
