#include "guest-init/server.h"

#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest-init/commands/callers.h"
#include "guest-init/requests.h"
#include "guest-init/system/vsock.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"
#include "vmm/base/process.h"

static void connection_ready(void *context, uint32_t events)
{
    struct connection *connection = context;
    if (events == EPOLLOUT || connection->status != LINK_OPEN)
        return;
    connection->status = link_receive(&connection->link, connection->watch.fd);
    while (connection->status == LINK_OPEN) {
        struct frame frame;
        enum frame_status status = link_next_frame(&connection->link, &frame);
        if (status == FRAME_INCOMPLETE)
            return;
        if (status == FRAME_TOO_LARGE)
            connection->status = LINK_CLOSED;
        else if (connection->command)
            caller_take_frame(connection, &frame);
        else if (!connection->refused)
            requests_answer(connection, &frame);
    }
}

static void listener_ready(void *context, uint32_t events)
{
    (void)events;
    struct server *server = context;
    int fd = vsock_accept(server->listener.fd);
    if (fd < 0)
        return;
    struct connection *connection = allocate(1, sizeof *connection);
    connection->server = server;
    connection->watch =
        (struct loop_watch){.fd = fd, .ready = connection_ready, .context = connection};
    LIST_INSERT_HEAD(&server->connections, connection, siblings);
}

static void children_ready(void *context, uint32_t events)
{
    (void)events;
    struct server *server = context;
    struct signalfd_siginfo information;
    if (read(server->children.fd, &information, sizeof information) < 0)
        return;
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        commands_note_exit(&server->commands, child, status);
        flusher_note_exit(&server->flusher, child);
    }
    /* The last process of a cgroup has no parent left in it, so it is we who reap it. */
    cgroups_note_exit(&server->commands.cgroups);
}

static void advance_connection(struct connection *connection)
{
    struct loop *loop = &connection->server->loop;
    if (!connection->command && connection->status == LINK_OPEN)
        connection->status = link_flush(&connection->link, connection->watch.fd);
    if (connection->status == LINK_OPEN) {
        loop_watch(loop, &connection->watch,
                   EPOLLIN | (connection->link.outbox.size > 0 ? EPOLLOUT : 0));
        return;
    }
    loop_close_watch(loop, &connection->watch);
    link_clear(&connection->link);
    LIST_REMOVE(connection, siblings);
    free(connection);
}

bool server_open(struct server *server, int listener, int hidden, struct error *error)
{
    const sigset_t signals = process_block_signals((const int[]){SIGCHLD, 0});
    int children = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (children < 0)
        return failure_errno(error, "cannot watch for children");
    *server = (struct server){
        .listener = {.fd = listener, .ready = listener_ready, .context = server},
        .children = {.fd = children, .ready = children_ready, .context = server},
        .mounts = {.hidden = hidden},
        .commands = {.mounts = &server->mounts,
                     .names = &server->outgoing.names,
                     .news = &server->news},
    };
    if (!loop_open(&server->loop, error) || !identity_open(&server->identity, error) ||
        !cgroups_open(&server->commands.cgroups, error) ||
        !flusher_open(&server->flusher, &server->loop, hidden, false, error) ||
        !outgoing_prepare(&server->outgoing, &server->loop, error))
        return false;
    log_open(&server->commands.log, &server->loop);
    loop_watch(&server->loop, &server->listener, EPOLLIN);
    loop_watch(&server->loop, &server->children, EPOLLIN);
    return true;
}

void server_serve(struct server *server)
{
    for (;;) {
        /* First, so that commands let go of the connections that have ended. */
        int64_t deadline = callers_advance(&server->commands);
        for (struct connection *next = LIST_FIRST(&server->connections); next;) {
            struct connection *connection = next;
            next = LIST_NEXT(connection, siblings);
            advance_connection(connection);
        }
        log_advance(&server->commands.log);
        int64_t tidy_at = cgroups_tidy(&server->commands.cgroups);
        deadline = MIN(deadline, tidy_at);
        int64_t wait = deadline == COMMAND_NEVER ? -1 : MAX(deadline - clock_milliseconds(), 0);
        loop_run_once(&server->loop, (int)MIN(wait, INT_MAX));
    }
}
