#include "vmm/monitor/server.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/base/files.h"
#include "vmm/base/frame.h"
#include "vmm/monitor/flush.h"
#include "vmm/monitor/machine/dirty_log.h"
#include "vmm/monitor/machine/working_set.h"
#include "vmm/monitor/saving/gathering.h"
#include "vmm/shared/protocol/protocol.h"

enum {
    REQUEST_MILLISECONDS = 10000
};

struct server {
    struct monitor *monitor;
    const struct launch *launch;
    struct loop loop;
    struct loop_watch listener;
    struct loop_watch stop;
    struct loop_watch clock;
    struct loop_watch signals;
    int64_t deadline;
    struct client *holder; /* who keeps the guest stopped, if anyone */
    bool is_vacant;
    struct chain vacated; /* the memory of the guest that has left */
    bool detached;
    const char *stopping; /* why it is stopping by itself, or NULL */
    struct flush flush;
    bool finished;
};

struct client {
    struct server *server;
    struct loop_watch watch;
    bool is_lifeline;
};

void server_answer(int stream, const struct wire_writer *payload, const struct error *cause)
{
    scoped_writer struct wire_writer message = {0};
    struct error ignored;
    if (cause)
        wire_put_text(&message, cause->message);
    frame_send(stream, cause ? CONTROL_FAILED : CONTROL_DONE, cause ? &message : payload, &ignored);
}

static void resume_guest(struct server *server)
{
    struct error error;
    server->holder = NULL;
    if (!monitor_resume(server->monitor, &error))
        monitor_stop(server->monitor, error.message);
}

static bool save(struct client *client, bool hold, struct wire_writer *reply, struct error *error)
{
    struct server *server = client->server;
    struct monitor *monitor = server->monitor;
    int64_t start = clock_nanoseconds(CLOCK_MONOTONIC);
    monitor_pause(monitor);
    /* A guest that is to be held has just flushed its disks, and should write no more. */
    for (uint64_t limit = UINT64_MAX; !hold && monitor_take_pages(monitor, &limit);) {
        resume_guest(server);
        int64_t resumed = clock_nanoseconds(CLOCK_MONOTONIC);
        struct error met_again;
        memory_draft_write(monitor->draft, &met_again);
        start += clock_nanoseconds(CLOCK_MONOTONIC) - resumed;
        monitor_pause(monitor);
    }
    uint32_t generation = 0;
    bool saved = monitor_save(monitor, &generation, error);
    wire_put_u32(reply, generation);
    wire_put_u64(reply, clock_nanoseconds(CLOCK_MONOTONIC) - start);
    if (saved && hold)
        server->holder = client;
    else
        resume_guest(server);
    return saved;
}

static bool reload_disks(struct server *server, struct wire_writer *reply, struct error *error)
{
    int64_t start = clock_nanoseconds(CLOCK_MONOTONIC);
    monitor_pause(server->monitor);
    bool reloaded = monitor_reload_disks(server->monitor, error);
    wire_put_u64(reply, clock_nanoseconds(CLOCK_MONOTONIC) - start);
    resume_guest(server);
    return reloaded;
}

static bool list_dirty_pages(struct server *server, struct wire_writer *reply, struct error *error)
{
    monitor_pause(server->monitor);
    bool collected = dirty_log_collect(server->monitor->machine, error);
    working_set_list_dirty(&server->monitor->memory, reply);
    resume_guest(server);
    return collected;
}

static bool gather(struct server *server, struct error *error)
{
    monitor_pause(server->monitor);
    bool marked = dirty_log_collect(server->monitor->machine, error) &&
                  gathering_mark(&server->monitor->memory, server->launch->directory, error);
    resume_guest(server);
    return marked;
}

/* One timer does both jobs: it expires at the deadline, and is cancelled when the clock jumps. */
static bool arm_clock(struct server *server)
{
    const struct itimerspec expiry = {.it_value.tv_sec = server->deadline ?: INT64_C(1) << 33};
    return timerfd_settime(server->clock.fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &expiry,
                           NULL) == 0;
}

static bool set_deadline(struct server *server, struct wire_reader *payload, struct error *error)
{
    if (server->stopping)
        return failure(error, "%s", server->stopping);
    server->deadline = (int64_t)wire_get_u64(payload);
    return arm_clock(server) || failure_errno(error, "cannot set a timer");
}

static void begin_stopping(struct server *server, const char *reason)
{
    server->finished |= server->is_vacant;
    if (server->stopping || server->is_vacant)
        return;
    server->stopping = reason;
    flush_begin(&server->flush, server->monitor, &server->loop, server->detached,
                (int)server->launch->flush_milliseconds);
}

static void note_settled(bool settled)
{
    if (settled)
        unlink(FILE_UNSETTLED);
}

static bool vacate(struct client *client, struct error *error)
{
    struct server *server = client->server;
    client->is_lifeline = server->is_vacant = true;
    server->detached = false;
    server->finished = !monitor_vacate(server->monitor, server->launch, &server->vacated, error);
    return !server->finished;
}

static bool refill(struct server *server, struct error *error)
{
    server->finished = !monitor_refill(server->monitor, server->launch, &server->vacated, error);
    server->holder = NULL;
    server->is_vacant = false;
    chain_close(&server->vacated);
    return !server->finished;
}

static bool execute(struct client *client, struct frame *frame, struct wire_writer *reply,
                    struct error *error)
{
    struct server *server = client->server;
    uint32_t request = frame->type;
    if (request == CONTROL_PING) {
        wire_put_u8(reply, machine_can_forget(server->monitor->machine));
        return true;
    }
    if (request == CONTROL_DETACH) {
        client->is_lifeline = false;
        server->detached = true;
        return unlink(FILE_RESUMING) < 0 || files_sync(DIRECTORY_LIVE, error);
    }
    if (request == CONTROL_QUIT) {
        note_settled(wire_get_u8(&frame->payload));
        server->finished = true;
        return true;
    }
    if (request == CONTROL_REFILL && server->holder == client && server->is_vacant)
        return refill(server, error);
    if (request == CONTROL_VACATE && server->holder == client && !server->is_vacant &&
        !server->stopping)
        return vacate(client, error);
    if (request == CONTROL_PAUSE && server->holder == client && !server->is_vacant) {
        note_settled(wire_get_u8(&frame->payload));
        server->finished = files_replace(FILE_PAUSED, "", 0, DURABILITY_POWER, error);
        return server->finished;
    }
    if (server->holder)
        return failure(error, "it is being paused; try again");
    if (request == CONTROL_SAVE || request == CONTROL_SAVE_AND_HOLD)
        return save(client, request == CONTROL_SAVE_AND_HOLD, reply, error);
    if (request == CONTROL_SET_DEADLINE)
        return set_deadline(server, &frame->payload, error);
    if (request == CONTROL_RELOAD_DISKS)
        return reload_disks(server, reply, error);
    if (request == CONTROL_GATHER)
        return gather(server, error);
    if (request == CONTROL_LIST_DIRTY_PAGES)
        return list_dirty_pages(server, reply, error);
    return failure(error, "its monitor is from an older Cordon; pause and resume it");
}

static void serve_client(void *context, uint32_t events)
{
    (void)events;
    struct client *client = context;
    struct server *server = client->server;
    scoped_writer struct wire_writer buffer = {0};
    scoped_writer struct wire_writer reply = {0};
    struct frame request;
    struct error error;
    if (server->finished)
        return;
    if (frame_receive(client->watch.fd, REQUEST_MILLISECONDS, &buffer, &request, &error)) {
        bool done = execute(client, &request, &reply, &error);
        server_answer(client->watch.fd, &reply, done ? NULL : &error);
        return;
    }
    if (server->holder == client && !server->is_vacant)
        resume_guest(server);
    /* A `run` was killed. Whoever else dies before it detaches leaves no work behind. */
    if (client->is_lifeline && !server->launch->durable)
        begin_stopping(server, "the command that started it was killed");
    else
        server->finished = client->is_lifeline;
    loop_close_watch(&server->loop, &client->watch);
    free(client);
}

static void add_client(struct server *server, int fd, bool is_lifeline)
{
    struct client *client = allocate(1, sizeof *client);
    *client = (struct client){server, {fd, serve_client, client, 0}, is_lifeline};
    loop_watch(&server->loop, &client->watch, EPOLLIN);
}

static void accept_client(void *context, uint32_t events)
{
    (void)events;
    struct server *server = context;
    int fd = accept4(server->listener.fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0)
        add_client(server, fd, false);
}

static void record_reason(const char *reason)
{
    struct error ignored;
    files_replace(FILE_STOP_REASON, reason, strlen(reason), DURABILITY_PROCESS, &ignored);
}

static void guest_stopped(void *context, uint32_t events)
{
    (void)events;
    struct server *server = context;
    record_reason(server->monitor->stop_reason);
    server->finished = true;
}

static void send_time_to_guest(struct monitor *monitor)
{
    uint64_t now = clock_nanoseconds(CLOCK_REALTIME);
    int stream = monitor_ask_guest(monitor, INIT_SET_CLOCK, &now, sizeof now);
    close_fd(&stream);
}

static void clock_changed(void *context, uint32_t events)
{
    (void)events;
    struct server *server = context;
    uint64_t expirations;
    if (read(server->clock.fd, &expirations, sizeof expirations) > 0) {
        begin_stopping(server, "its time to live ran out");
    } else {
        arm_clock(server);
        send_time_to_guest(server->monitor);
    }
}

static void signalled(void *context, uint32_t events)
{
    (void)events;
    struct server *server = context;
    loop_watch(&server->loop, &server->signals, 0);
    begin_stopping(server, "its monitor was told to stop, as when the host shuts down");
}

/* The reason is recorded first, as a save that fails may have filled the disk. */
static void finish_stopping(struct server *server)
{
    struct error error;
    monitor_pause(server->monitor);
    note_settled(server->flush.branch_is_whole);
    record_reason(server->stopping);
    if (!server->detached ||
        monitor_save_for_good(server->monitor, server->launch->directory, &error))
        return;
    scoped_free char *reason = text_format("%s, and its processes could not be saved (%s)",
                                           server->stopping, error.message);
    record_reason(reason);
}

static void serve(struct server *server)
{
    while (!server->finished) {
        int wait = server->stopping ? flush_advance(&server->flush) : -1;
        if (!server->stopping || !server->flush.over) {
            loop_run_once(&server->loop, wait);
            continue;
        }
        /* A front end that holds the guest has used up its time. */
        if (server->holder)
            resume_guest(server);
        finish_stopping(server);
        return;
    }
}

bool monitor_serve(struct monitor *monitor, int launcher, const struct launch *launch,
                   struct error *error)
{
    struct server server = {
        .monitor = monitor,
        .listener = {monitor->control_listener, accept_client, &server, 0},
        .stop = {monitor->stop_fd, guest_stopped, &server, 0},
        .clock = {timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK), clock_changed,
                  &server, 0},
        .signals = {monitor->signals, signalled, &server, 0},
        .launch = launch,
        .deadline = launch->deadline,
    };
    if (!loop_open(&server.loop, error))
        return false;
    if (server.clock.fd < 0 || !arm_clock(&server))
        return failure_errno(error, "cannot set a timer");
    loop_watch(&server.loop, &server.listener, EPOLLIN);
    loop_watch(&server.loop, &server.stop, EPOLLIN);
    loop_watch(&server.loop, &server.clock, EPOLLIN);
    loop_watch(&server.loop, &server.signals, EPOLLIN);
    add_client(&server, launcher, true);
    server_answer(launcher, NULL, NULL);
    serve(&server);
    return true;
}
