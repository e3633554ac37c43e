#include "guest-init/command.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "guest-init/commands/streams.h"
#include "guest-init/ending.h"
#include "vmm/base/cleanup.h"
#include "vmm/base/clock.h"

enum {
    /* How long a time-out's result waits for the killed processes to be gone. */
    DYING_MILLISECONDS = 2000
};

enum phase {
    PHASE_RUNNING,
    PHASE_EXITED,   /* the main process is reaped */
    PHASE_FINISHED, /* its output is collected and its cgroup released */
};

struct command {
    LIST_ENTRY(command) siblings;
    struct server *server;
    uint64_t identifier;
    enum phase phase;
    pid_t process;
    int wait_status;
    uint64_t cgroup;
    struct loop_watch report;
    struct streams streams;
    struct flow signals;

    uint64_t names_refused_before;
    int64_t started_at;
    int64_t deadline; /* of the time-out, and then of the dying */
    bool timed_out;

    struct connection *connection; /* NULL while the caller is away, or once it is gone */
    int64_t caller_deadline;       /* while it is away */
    bool caller_gone;

    enum init_message verdict_type; /* INIT_RESULT or INIT_FAILED; 0 until there is one */
    struct wire_writer verdict;
    bool verdict_sent; /* on this connection */
};

#define for_each_command(command, server)                                                          \
    for (struct command * (command) = LIST_FIRST(&(server)->commands); (command);                  \
         (command) = LIST_NEXT(command, siblings))

/* Settles what the caller is told: how the command ended or, if it is detached, that it began. */
static void reach_verdict(struct command *command)
{
    struct spawn_report report = {0};
    bool gave_up = spawn_read_report(command->report.fd, &report);
    loop_close_watch(&command->server->loop, &command->report);
    struct wire_writer *verdict = &command->verdict;
    command->verdict_type = gave_up && report.status == 0 ? INIT_FAILED : INIT_RESULT;
    const struct ending ending = {
        .process = command->process,
        .cgroup = command->cgroup,
        .wait_status = gave_up ? W_EXITCODE(report.status, 0) : command->wait_status,
        .timed_out = command->timed_out,
        .started_at = command->started_at,
        .names_refused_before = command->names_refused_before,
        .complaint = report.complaint,
    };
    if (command->verdict_type == INIT_RESULT)
        ending_encode(&ending, command->server, verdict);
    else
        wire_put_text(verdict, report.complaint);
}

/* Only a detached command's report is watched. Its result is that it started, however it ends. */
static void report_ready(void *context, uint32_t events)
{
    (void)events;
    reach_verdict(context);
}

static void drop_connection(struct command *command)
{
    if (!command->connection)
        return;
    command->connection->command = NULL;
    command->connection->status = LINK_CLOSED;
    command->connection = NULL;
}

static void take_connection(struct command *command, struct connection *connection)
{
    drop_connection(command);
    command->connection = connection;
    connection->command = command;
    command->caller_deadline = COMMAND_NEVER;
    command->verdict_sent = false;
    streams_restart(&command->streams);
    flow_restart_receiving(&command->signals);
    link_put(&connection->link, INIT_STARTED, NULL);
}

static void dismiss_caller(struct command *command)
{
    drop_connection(command);
    command->caller_gone = true;
    command->caller_deadline = COMMAND_NEVER;
    streams_detach(&command->streams);
}

static void abandon(struct command *command)
{
    struct server *server = command->server;
    server->abandoned[server->abandoned_total++ % INIT_COMMAND_LIMIT] = command->identifier;
    dismiss_caller(command);
}

static bool is_known(const struct server *server, uint64_t identifier)
{
    for_each_command(command, server)
    {
        if (command->identifier == identifier)
            return true;
    }
    for (size_t index = 0; index < MIN(server->abandoned_total, INIT_COMMAND_LIMIT); index++) {
        if (server->abandoned[index] == identifier)
            return true;
    }
    return false;
}

static struct command *create(struct server *server, const struct command_request *request,
                              const struct spawned *spawned, uint64_t cgroup)
{
    struct command *command = allocate(1, sizeof *command);
    *command = (struct command){
        .server = server,
        .identifier = request->identifier,
        .process = spawned->process,
        .cgroup = cgroup,
        .report = {.fd = spawned->report, .ready = report_ready, .context = command},
        .names_refused_before = server->outgoing.names.refused_total,
        .started_at = clock_milliseconds(),
        .deadline = COMMAND_NEVER,
    };
    if (request->timeout_milliseconds > 0 && request->timeout_milliseconds < COMMAND_NEVER / 2)
        command->deadline = command->started_at + (int64_t)request->timeout_milliseconds;
    streams_open(&command->streams, &server->log, spawned);
    if (request->detach) {
        streams_detach(&command->streams);
        loop_watch(&server->loop, &command->report, EPOLLIN);
    }
    LIST_INSERT_HEAD(&server->commands, command, siblings);
    server->command_count++;
    return command;
}

static void destroy(struct command *command)
{
    LIST_REMOVE(command, siblings);
    command->server->command_count--;
    streams_close(&command->streams);
    flow_clear(&command->signals);
    wire_writer_clear(&command->verdict);
    free(command);
}

bool command_start(struct connection *connection, const struct command_request *request,
                   struct error *error)
{
    struct server *server = connection->server;
    if (is_known(server, request->identifier))
        return command_attach(connection, request->identifier, error);
    if (server->command_count >= INIT_COMMAND_LIMIT)
        return failure(error, "the sandbox is already running %d commands; wait for one to end",
                       INIT_COMMAND_LIMIT);
    uint64_t cgroup;
    struct spawned spawned;
    if (!spawn_process(&request->spawn, &server->cgroups, &cgroup, &spawned, error))
        return false;
    take_connection(create(server, request, &spawned, cgroup), connection);
    return true;
}

bool command_attach(struct connection *connection, uint64_t identifier, struct error *error)
{
    for_each_command(command, connection->server)
    {
        if (command->identifier == identifier && !command->caller_gone) {
            take_connection(command, connection);
            return true;
        }
    }
    if (is_known(connection->server, identifier))
        return failure(error, "the command was detached when the sandbox was rolled back or long "
                              "unattended; its further output is in the sandbox's log");
    return failure(error, "the sandbox no longer has this command, probably because it was rolled "
                          "back; run it again");
}

static bool take_signals(struct command *command, struct wire_reader *payload)
{
    struct flow *signals = &command->signals;
    if (!flow_take_data(signals, payload))
        return false;
    for (size_t index = 0; command->phase == PHASE_RUNNING && index < flow_size(signals); index++) {
        /* A child that has only just started has no group of its own yet. */
        if (kill(-command->process, flow_bytes(signals)[index]) < 0)
            kill(command->process, flow_bytes(signals)[index]);
    }
    flow_drop(signals, flow_size(signals));
    return true;
}

void command_take_frame(struct command *command, struct frame *frame)
{
    struct wire_reader rest = frame->payload;
    bool for_signals = frame->type == INIT_DATA && wire_get_u8(&rest) == INIT_CHANNEL_SIGNALS;
    if (!(for_signals ? take_signals(command, &rest)
                      : streams_take_frame(&command->streams, frame)))
        command->connection->status = LINK_CLOSED;
}

void commands_note_exit(struct server *server, pid_t child, int wait_status)
{
    for_each_command(command, server)
    {
        if (command->phase == PHASE_RUNNING && command->process == child) {
            command->phase = PHASE_EXITED;
            /* A detached command that ends at once has still started. */
            command->wait_status = command->report.events ? 0 : wait_status;
        }
    }
}

void commands_detach_all(struct server *server)
{
    for_each_command(command, server)
    {
        if (!command->caller_gone)
            abandon(command);
    }
}

void commands_await_callers(struct server *server)
{
    for_each_command(command, server)
    {
        if (!command->connection && !command->caller_gone)
            command->caller_deadline = clock_milliseconds() + INIT_ATTACH_MILLISECONDS;
    }
}

static void kill_tree(const struct command *command)
{
    cgroups_kill(&command->server->cgroups, command->cgroup);
    /* Root can leave its cgroup. */
    if (command->phase == PHASE_RUNNING)
        kill(command->process, SIGKILL);
}

static void advance_process(struct command *command, int64_t now)
{
    struct cgroups *cgroups = &command->server->cgroups;
    if (command->phase == PHASE_RUNNING && now >= command->deadline) {
        kill_tree(command);
        command->deadline = command->timed_out ? COMMAND_NEVER : now + DYING_MILLISECONDS;
        command->timed_out = true;
    }
    bool dying =
        command->timed_out && command->deadline != COMMAND_NEVER && now < command->deadline;
    if (command->phase != PHASE_EXITED || (dying && cgroups_populated(cgroups, command->cgroup)))
        return;
    command->phase = PHASE_FINISHED;
    command->deadline = COMMAND_NEVER;
    streams_finish(&command->streams);
    if (!command->verdict_type)
        reach_verdict(command);
    cgroups_release(cgroups, command->cgroup);
}

/* Sends until there is nothing more to say, or the connection is full. */
static void speak(struct command *command)
{
    struct connection *connection = command->connection;
    struct link *link = &connection->link;
    while (connection->status == LINK_OPEN) {
        if (link->outbox.size < LINK_BUSY_SIZE) {
            flow_put_acknowledgement(&command->signals, INIT_CHANNEL_SIGNALS, link);
            streams_speak(&command->streams, link);
        }
        if (command->verdict_type && !command->verdict_sent &&
            streams_all_sent(&command->streams)) {
            link_put(link, command->verdict_type, &command->verdict);
            command->verdict_sent = true;
        }
        if (link->outbox.size == 0)
            return;
        connection->status = link_flush(link, connection->watch.fd);
        if (link->outbox.size > 0)
            return;
    }
}

static void advance_caller(struct command *command, int64_t now)
{
    if (!command->connection) {
        if (now >= command->caller_deadline)
            abandon(command);
        return;
    }
    speak(command);
    if (command->connection->status == LINK_RESET) {
        drop_connection(command);
        command->caller_deadline = now + INIT_ATTACH_MILLISECONDS;
    } else if (command->connection->status == LINK_CLOSED) {
        if (!command->verdict_type) {
            kill_tree(command);
            streams_close(&command->streams);
        }
        dismiss_caller(command);
    }
}

int64_t commands_advance(struct server *server)
{
    int64_t now = clock_milliseconds();
    int64_t nearest = COMMAND_NEVER;
    for (struct command *next = LIST_FIRST(&server->commands); next;) {
        struct command *command = next;
        next = LIST_NEXT(command, siblings);
        advance_process(command, now);
        streams_advance(&command->streams);
        advance_caller(command, now);
        if (command->caller_gone && command->phase == PHASE_FINISHED)
            destroy(command);
        else
            nearest = MIN(nearest, MIN(command->deadline, command->caller_deadline));
    }
    return nearest;
}
