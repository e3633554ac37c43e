#include "vmm/base/loop.h"

#include <stdio.h>
#include <stdlib.h>

#include "vmm/base/cleanup.h"

bool loop_open(struct loop *loop, struct error *error)
{
    *loop = (struct loop){.epoll_fd = epoll_create1(EPOLL_CLOEXEC)};
    return loop->epoll_fd >= 0 || failure_errno(error, "cannot create an event loop");
}

void loop_close(struct loop *loop)
{
    close_fd(&loop->epoll_fd);
}

void loop_watch(struct loop *loop, struct loop_watch *watch, uint32_t events)
{
    if (events == watch->events)
        return;
    int operation = events == 0 ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    struct epoll_event event = {.events = events, .data.ptr = watch};
    if (epoll_ctl(loop->epoll_fd, operation, watch->fd, &event) < 0) {
        perror("cordon: cannot watch a descriptor");
        abort();
    }
    watch->events = events;
    for (int index = 0; events == 0 && index < loop->batch_size; index++) {
        if (loop->batch[index].data.ptr == watch)
            loop->batch[index].data.ptr = NULL;
    }
}

void loop_close_watch(struct loop *loop, struct loop_watch *watch)
{
    loop_watch(loop, watch, 0);
    close_fd(&watch->fd);
}

void loop_run_once(struct loop *loop, int milliseconds)
{
    loop->batch_size =
        epoll_wait(loop->epoll_fd, loop->batch, ARRAY_LENGTH(loop->batch), milliseconds);
    for (int index = 0; index < loop->batch_size; index++) {
        struct loop_watch *watch = loop->batch[index].data.ptr;
        if (watch)
            watch->ready(watch->context, loop->batch[index].events);
    }
    loop->batch_size = 0;
}
