#include "vmm/monitor/server.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "vmm/base/clock.h"
#include "vmm/base/files.h"
#include "vmm/base/frame.h"
#include "vmm/base/io.h"
#include "vmm/guest/protocol.h"
#include "vmm/machine/dirty_log.h"
#include "vmm/machine/working_set.h"

enum {
    REQUEST_MILLISECONDS = 10000
};

struct server {
    struct monitor *monitor;
    struct loop loop;
    struct loop_watch listener;
    struct loop_watch stop;
    struct loop_watch clock;
    int64_t deadline;
    struct client *holder; /* who keeps the guest stopped, if anyone */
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
    int64_t start = clock_nanoseconds(CLOCK_MONOTONIC);
    uint32_t generation = 0;
    monitor_pause(server->monitor);
    bool saved = monitor_save(server->monitor, &generation, error);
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

static bool execute(struct client *client, uint32_t request, struct wire_writer *reply,
                    struct error *error)
{
    struct server *server = client->server;
    if (request == CONTROL_DETACH) {
        client->is_lifeline = false;
        return unlink(FILE_RESUMING) < 0 || files_sync(DIRECTORY_LIVE, error);
    }
    if (request == CONTROL_QUIT) {
        server->finished = true;
        return true;
    }
    if (request == CONTROL_PAUSE && server->holder == client) {
        server->finished = files_replace(FILE_PAUSED, "", 0, DURABILITY_POWER, error);
        return server->finished;
    }
    if (server->holder)
        return failure(error, "it is being paused; try again");
    if (request == CONTROL_SAVE || request == CONTROL_SAVE_AND_HOLD)
        return save(client, request == CONTROL_SAVE_AND_HOLD, reply, error);
    if (request == CONTROL_RELOAD_DISKS)
        return reload_disks(server, reply, error);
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
        bool done = execute(client, request.type, &reply, &error);
        server_answer(client->watch.fd, &reply, done ? NULL : &error);
        return;
    }
    if (server->holder == client)
        resume_guest(server);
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

static void guest_stopped(void *context, uint32_t events)
{
    (void)events;
    struct server *server = context;
    const char *reason = server->monitor->stop_reason;
    struct error ignored;
    files_replace(FILE_STOP_REASON, reason, strlen(reason), DURABILITY_PROCESS, &ignored);
    server->finished = true;
}

/* One timer does both jobs: it expires at the deadline, and is cancelled when the clock jumps. */
static bool arm_clock(struct server *server)
{
    const struct itimerspec expiry = {.it_value.tv_sec = server->deadline ?: INT64_C(1) << 33};
    return timerfd_settime(server->clock.fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &expiry,
                           NULL) == 0;
}

static void send_time_to_guest(struct monitor *monitor)
{
    uint64_t now = clock_nanoseconds(CLOCK_REALTIME);
    scoped_writer struct wire_writer message = {0};
    wire_put_u32(&message, INIT_PORT_REQUESTS);
    frame_put(&message, INIT_SET_CLOCK, &now, sizeof now);
    struct error ignored;
    scoped_fd int stream = jail_connect(&monitor->jail, FILE_VSOCK_SOCKET);
    if (stream >= 0)
        io_write(stream, message.data, message.size, &ignored);
}

static void clock_changed(void *context, uint32_t events)
{
    (void)events;
    struct server *server = context;
    uint64_t expirations;
    if (read(server->clock.fd, &expirations, sizeof expirations) > 0) {
        monitor_stop(server->monitor, "its time to live ran out");
    } else {
        arm_clock(server);
        send_time_to_guest(server->monitor);
    }
}

bool server_run(struct monitor *monitor, int launcher, int64_t deadline, struct error *error)
{
    struct server server = {
        .monitor = monitor,
        .listener = {monitor->control_listener, accept_client, &server, 0},
        .stop = {monitor->stop_fd, guest_stopped, &server, 0},
        .clock = {timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK), clock_changed,
                  &server, 0},
        .deadline = deadline,
    };
    if (!loop_open(&server.loop, error))
        return false;
    if (server.clock.fd < 0 || !arm_clock(&server))
        return failure_errno(error, "cannot set a timer");
    loop_watch(&server.loop, &server.listener, EPOLLIN);
    loop_watch(&server.loop, &server.stop, EPOLLIN);
    loop_watch(&server.loop, &server.clock, EPOLLIN);
    add_client(&server, launcher, true);
    server_answer(launcher, NULL, NULL);
    while (!server.finished)
        loop_run_once(&server.loop, -1);
    return true;
}
