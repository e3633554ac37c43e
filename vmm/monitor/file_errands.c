/*
 * Each errand has a connection of its own, apart from those for events: raising an event may have
 * to wait for an errand. One timer starts an errand, limits its time, and spaces out attempts.
 */
#include "vmm/monitor/file_errands.h"

#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "vmm/shared/protocol/protocol.h"

enum {
    PATIENCE_MILLISECONDS = 20 * 1000,
    RETRY_MILLISECONDS = 100,
};

void file_errands_set_timer(const struct file_errands *errands, uint32_t milliseconds)
{
    /* A time of zero would stop it. */
    const struct itimerspec time = {
        .it_value = {milliseconds / 1000, milliseconds % 1000 * 1000000L + 1}};
    timerfd_settime(errands->timer.fd, 0, &time, NULL);
}

static void finish(struct file_errands *errands, bool done)
{
    loop_close_watch(errands->loop, &errands->request);
    timerfd_settime(errands->timer.fd, 0, &(struct itimerspec){0}, NULL);
    errands->under_way = false;
    fs_server_end_errand(errands->server, done);
}

static void request_ready(void *context, uint32_t ready)
{
    (void)ready;
    struct file_errands *errands = context;
    uint8_t type[sizeof(uint32_t)];
    if (read(errands->request.fd, type, sizeof type) == sizeof type) {
        struct wire_reader answer = wire_reader_of(type, sizeof type);
        finish(errands, wire_get_u32(&answer) == INIT_DONE);
    } else {
        loop_close_watch(errands->loop, &errands->request);
        file_errands_set_timer(errands, RETRY_MILLISECONDS);
    }
}

static void start(struct file_errands *errands)
{
    scoped_free struct fs_errand *errand = allocate(1, sizeof *errand);
    errands->under_way = fs_server_take_errand(errands->server, errand);
    if (!errands->under_way)
        return;
    scoped_writer struct wire_writer payload = {0};
    wire_put_u32(&payload, INIT_VERSION);
    wire_put_text_list(&payload, &errand->directories);
    text_list_clear(&errand->directories);
    wire_put_u32(&payload, errand->recalled_count);
    for (size_t index = 0; index < errand->recalled_count; index++)
        wire_put_u64(&payload, errand->recalled[index]);
    int stream = monitor_ask_guest(errands->monitor, INIT_RUN_ERRAND, payload.data, payload.size);
    errands->request =
        (struct loop_watch){.fd = stream, .ready = request_ready, .context = errands};
    if (stream >= 0)
        loop_watch(errands->loop, &errands->request, EPOLLIN);
    file_errands_set_timer(errands, stream >= 0 ? PATIENCE_MILLISECONDS : RETRY_MILLISECONDS);
}

static void timer_ready(void *context, uint32_t ready)
{
    (void)ready;
    struct file_errands *errands = context;
    uint64_t expirations;
    if (read(errands->timer.fd, &expirations, sizeof expirations) < 0)
        return;
    if (errands->under_way)
        finish(errands, false);
    else
        start(errands);
}

bool file_errands_open(struct file_errands *errands, struct error *error)
{
    int timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (timer < 0)
        return failure_errno(error, "cannot create a timer");
    errands->timer = (struct loop_watch){.fd = timer, .ready = timer_ready, .context = errands};
    loop_watch(errands->loop, &errands->timer, EPOLLIN);
    return true;
}
